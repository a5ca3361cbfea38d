"""The plan editor: its server, and in static/ the page itself."""
