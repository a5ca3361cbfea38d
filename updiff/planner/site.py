"""A site and its plan, read a window at a time, from plain images or georeferenced files."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from updiff import images
from updiff.errors import InputError
from updiff.tiles import Box

Reader = Callable[[Box], np.ndarray]

GEO_TAGS = {33922, 34264, 34735}  # a tie point, a transformation, the keys of a CRS


@dataclass(frozen=True)
class Site:
    shape: tuple[int, ...]
    photo: Reader
    plan: Reader
    pixel_size: tuple[float, float] | None = None  # metres down and across, where known
    filled: Reader | None = None  # the photo for the model, where it has gaps

    @classmethod
    def of(cls, photo: np.ndarray, plan: np.ndarray, pixel_size: float | None = None) -> "Site":
        size = None if pixel_size is None else (pixel_size, pixel_size)
        return cls(plan.shape, photo.__getitem__, plan.__getitem__, size)

    @property
    def whole(self) -> Box:
        height, width = self.shape
        if height * width > images.MAX_PIXELS:
            raise InputError(
                f"a site of {width}×{height} px is past the limit of {images.MAX_PIXELS:,} pixels "
                "for a plain image; have sample.py write it as a .tif"
            )
        return slice(0, height), slice(0, width)


def is_georeferenced(source: images.Source) -> bool:
    if not images.has_suffix(source, images.TIFF) or not Path(str(source)).is_file():
        return False
    if importlib.util.find_spec("rasterio"):
        from updiff.planner import geotiff

        return geotiff.has_grid(Path(str(source)))
    with images.opened(source) as image:
        if GEO_TAGS & Image.Image.getexif(image).keys():
            raise InputError(f'{source}: a GeoTIFF needs rasterio: pip install ".[planner]"')
    return False


def open_site(pre: images.Source, change: images.Source, pixel_size: float | None) -> Site:
    if is_georeferenced(pre):
        from updiff.planner import geotiff, plans

        raster = geotiff.Raster(Path(str(pre)))
        size = raster.pixel_size() if pixel_size is None else (pixel_size, pixel_size)
        plan = cache(lambda: plans.open_plan(change, raster))  # once the site is known to be usable
        return Site(raster.shape, raster.photo, lambda box: plan()(box), size, raster.filled)
    if images.has_suffix(change, images.GEOJSON):
        raise InputError(
            f"{change}: a GeoJSON plan needs a GeoTIFF for its site, and "
            f"{images.name_of(pre)} has no coordinate system"
        )
    return Site.of(*images.read_site(pre, change), pixel_size)
