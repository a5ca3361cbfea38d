"""Real sites: any resolution and size, GeoTIFF and GeoJSON, and the drawing page."""
