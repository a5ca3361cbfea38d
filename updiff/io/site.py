"""A site, read and written a window at a time, from a plain image or a georeferenced file."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import images
from updiff.io.photos import read_photo

if TYPE_CHECKING:  # rasterio is optional
    from updiff.io.rasters import Raster

GEO_TAGS = {33922, 34264, 34735}  # a tie point, a transformation, the keys of a CRS


class Canvas(Protocol):
    """A copy of a site that becomes the result. Values are as stored, (height, width, bands)."""

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A window as it was at first, as it is now, and where it holds data."""

    def write(self, box: Box, values: np.ndarray) -> None: ...
    def from_rgb(self, pixels: np.ndarray) -> np.ndarray: ...
    def storable(self, values: np.ndarray) -> np.ndarray: ...


class Picture:
    """A canvas in memory."""

    def __init__(self, before: np.ndarray) -> None:
        self.before, self.pixels = before, before.copy()

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.before[box], self.pixels[box], np.array(True)

    def write(self, box: Box, values: np.ndarray) -> None:
        self.pixels[box] = values

    def from_rgb(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.astype(np.float32)

    def storable(self, values: np.ndarray) -> np.ndarray:
        return values.round().clip(0, 255)


@dataclass(frozen=True)
class Site:
    name: str
    shape: tuple[int, ...]
    photo: Callable[[Box], np.ndarray]  # 8-bit RGB
    filled: Callable[[Box], np.ndarray]  # the same for the model, with any no-data filled in
    pixel_size: tuple[float, float] | None = None  # metres down and across, where known
    raster: "Raster | None" = None

    @property
    def whole(self) -> Box:
        height, width = self.shape
        if height * width > images.MAX_PIXELS:
            raise InputError(
                f"a site of {width}×{height} px is past the limit of {images.MAX_PIXELS:,} pixels "
                "for a plain image; have sample.py write it as a .tif"
            )
        return slice(0, height), slice(0, width)

    @contextmanager
    def output(self, path: Path) -> Iterator[Canvas]:
        """A canvas that is saved as `path`. From GeoTIFF to GeoTIFF, it is never held whole."""
        if self.raster and images.has_suffix(path, images.TIFF):
            with self.raster.output(path) as canvas:
                yield canvas
        else:
            picture = Picture(self.photo(self.whole))
            yield picture
            images.save(Image.fromarray(picture.pixels), path)


def is_georeferenced(source: images.Source) -> bool:
    if not images.has_suffix(source, images.TIFF) or not Path(str(source)).is_file():
        return False
    if importlib.util.find_spec("rasterio"):
        from updiff.io.rasters import has_grid

        return has_grid(Path(str(source)))
    with images.opened(source) as image:
        if GEO_TAGS & Image.Image.getexif(image).keys():
            raise InputError(f'{source}: a GeoTIFF needs rasterio: pip install ".[planner]"')
    return False


def open_site(source: images.Source, pixel_size: float | None = None) -> Site:
    name = images.name_of(source, "the site")
    size = None if pixel_size is None else (pixel_size, pixel_size)
    if is_georeferenced(source):
        from updiff.io.rasters import Raster

        raster = Raster(Path(name))
        size = size or raster.pixel_size()
        return Site(name, raster.shape, raster.photo, raster.filled, size, raster)
    photo = read_photo(source)
    return Site(name, photo.shape[:2], photo.__getitem__, photo.__getitem__, size)
