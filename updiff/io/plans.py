"""Which reader a plan file goes to. Those of georeferenced files need rasterio, an extra."""

from pathlib import Path

from updiff.common.plan import Plan, PlanReader
from updiff.errors import InputError
from updiff.io import images
from updiff.io.masks import read_mask
from updiff.io.site import Site, is_georeferenced


def open_plan(source: images.Source, site: Site) -> PlanReader:
    if images.has_suffix(source, images.GEOJSON):
        if not site.raster:
            raise InputError(
                f"{source}: a GeoJSON plan needs a GeoTIFF for its site, and "
                f"{site.name} has no coordinate system"
            )
        from updiff.io.vectors import vector_plan

        return vector_plan(Path(str(source)), site.raster)
    if site.raster and site.raster.dataset.crs and is_georeferenced(source):
        from updiff.io.raster_masks import raster_plan
        from updiff.io.rasters import open_tiff

        if open_tiff(Path(str(source))).crs:
            return raster_plan(Path(str(source)), site.raster)
    mask = read_mask(source)
    images.check_same_size([(site.name, site.shape), (source, mask.shape)])
    return Plan.of_buildings(mask).crop
