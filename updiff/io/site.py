"""A site, read and written a window at a time, from a plain image or a georeferenced file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import brightness, formats, images

if TYPE_CHECKING:  # rasterio is optional, and a dataclass would set off a lazy import
    from updiff.io.rasters import Raster


class Canvas(Protocol):
    """A copy of a site that becomes the result. Values are as stored, (height, width, bands)."""

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A window as it was at first, as it is now, and where it holds data."""

    def write(self, box: Box, values: np.ndarray) -> None: ...
    def from_rgb(self, pixels: np.ndarray) -> np.ndarray: ...
    def storable(self, values: np.ndarray) -> np.ndarray: ...


class Picture:
    """A canvas in memory."""

    def __init__(self, before: np.ndarray, alpha: np.ndarray | None = None) -> None:
        self.before, self.pixels, self.alpha = before, before.copy(), alpha

    def image(self) -> Image.Image:
        opaque = self.alpha is None or self.alpha.min() == 255
        return Image.fromarray(self.pixels if opaque else np.dstack([self.pixels, self.alpha]))  # type: ignore[list-item]

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        valid = np.array(True) if self.alpha is None else self.alpha[box] > 0
        return self.before[box], self.pixels[box], valid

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
    alpha: Callable[[Box], np.ndarray] | None = None  # bytes, 0 where there is no data
    pixel_size: tuple[float, float] | None = None  # metres down and across, where known
    raster: Raster | None = None

    @property
    def whole(self) -> Box:
        height, width = self.shape
        if height * width > images.MAX_PIXELS:
            raise InputError(
                f"a site of {width}×{height} px is past the limit of {images.MAX_PIXELS:,} pixels "
                "for a plain image; have sample.py write it as a .tif"
            )
        return slice(0, height), slice(0, width)

    def filled(self, box: Box) -> np.ndarray:
        """With the mean colour for no-data: a black collar would darken what is built beside it."""
        pixels = self.photo(box)
        valid = self.alpha(box) > 0 if self.alpha else np.array(True)
        if valid.any() and not valid.all():
            return np.where(valid[..., None], pixels, pixels[valid].mean(axis=0).astype(np.uint8))
        return pixels

    def picture(self) -> Picture:
        return Picture(self.photo(self.whole), self.alpha(self.whole) if self.alpha else None)

    @contextmanager
    def output(self, path: Path, description: str = "") -> Iterator[Canvas]:
        """A canvas that is saved as `path`. From a raster to a GeoTIFF, it is never held whole."""
        if self.raster and images.has_suffix(path, images.TIFF):
            from updiff.io import geotiff

            with geotiff.output(self.raster, path, description) as canvas:
                yield canvas
        else:
            picture = self.picture()
            yield picture
            images.save(picture.image(), path, description)


def plain_site(source: images.Source) -> Site:
    image, alpha = images.upright(source), None
    if images.is_deep(image):
        values = np.asarray(image)
        if not (valid := np.isfinite(values)).all():
            alpha = valid * np.uint8(255)
        image = Image.fromarray(brightness.to_bytes(values, *brightness.value_range(values)))
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image.getchannel("A"))
    photo, name = np.array(image.convert("RGB")), images.name_of(source, "the site")
    return Site(
        name, photo.shape[:2], photo.__getitem__, None if alpha is None else alpha.__getitem__
    )


def raster_site(path: Path) -> Site:
    from updiff.io.rasters import Raster

    raster = Raster(path)
    if "palette" in raster.colours:
        raise InputError(f"{path}: has a colour table; expand it (gdal_translate -expand rgb)")
    return Site(
        str(path),
        raster.shape,
        lambda box: raster.as_rgb(raster.read(box)[0]),
        lambda box: raster.read(box)[1] * np.uint8(255),
        raster=raster,
    )


def read_site(source: images.Source) -> Site:
    """The pixels alone. `open_site` adds their size on the ground."""
    path = formats.gdal_path(source)
    return raster_site(path) if path else plain_site(source)


def open_site(source: images.Source, pixel_size: float | None = None) -> Site:
    site = read_site(source)
    if pixel_size is not None:
        return replace(site, pixel_size=(pixel_size, pixel_size))
    if site.raster and site.raster.placed and not site.raster.crs:
        raise InputError(f"{site.name}: has a grid but no CRS, so no unit; give --pixel-size")
    return replace(site, pixel_size=site.raster.pixel_size()) if site.raster else site
