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


def blank(box: Box) -> np.ndarray:
    return np.zeros([span.stop - span.start for span in box], bool)


def open_site(pre: images.Source, change: images.Source | None, pixel_size: float | None) -> Site:
    """With no `change`, nothing is planned yet."""
    size = None if pixel_size is None else (pixel_size, pixel_size)
    if is_georeferenced(pre):
        from updiff.planner import geotiff, plans

        raster = geotiff.Raster(Path(str(pre)))
        size = size or raster.pixel_size()
        # Opened once the site is known to be usable.
        reader = cache(lambda: blank if change is None else plans.open_plan(change, raster))
        return Site(raster.shape, raster.photo, lambda box: reader()(box), size, raster.filled)
    if change is None:
        photo = images.read_photo(pre)
        return Site(photo.shape[:2], photo.__getitem__, blank, size)
    if images.has_suffix(change, images.GEOJSON):
        raise InputError(
            f"{change}: a GeoJSON plan needs a GeoTIFF for its site, and "
            f"{images.name_of(pre)} has no coordinate system"
        )
    photo, plan = images.read_site(pre, change)
    return Site(plan.shape, photo.__getitem__, plan.__getitem__, size)
