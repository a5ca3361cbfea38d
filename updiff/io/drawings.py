"""A mask's file as it is stored, a block at a time, before its marks are told from the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from updiff.common.pixels import Box
from updiff.io import formats, images

if TYPE_CHECKING:  # rasterio is optional, and a dataclass would set off a lazy import
    from updiff.io.rasters import Raster

BLOCK = 2048  # pixels on a side
WHITE = {"uint8": 255, "uint16": 65535}  # other types hold numbers, and no paper


@dataclass(frozen=True)
class Drawing:
    name: str
    shape: tuple[int, ...]
    read: Callable[[Box], tuple[np.ndarray, np.ndarray]]  # (bands, h, w), and alpha as bytes
    lossy: bool
    raster: Raster | None = None

    def blocks(self) -> Iterator[Box]:
        down, across = (
            [slice(start, min(start + BLOCK, side)) for start in range(0, side, BLOCK)]
            for side in self.shape
        )
        return product(down, across)

    def crop(self, window: Box) -> Drawing:
        def read(box: Box) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = (
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(window, box, strict=True)
            )
            return self.read((rows, columns))

        return Drawing(self.name, tuple(s.stop - s.start for s in window), read, self.lossy)


def plain_drawing(source: images.Source) -> Drawing:
    image = images.upright(source)
    lossy = image.format in ("JPEG", "MPO", "WEBP") or image.info.get("compression") == "jpeg"
    if image.has_transparency_data and not images.is_deep(image):
        pixels = np.asarray(image.convert("RGBA"))
        values, alpha = pixels[..., :3], pixels[..., 3]
    else:
        mode = "L" if image.mode in ("1", "L") else "RGB"
        values = np.atleast_3d(np.asarray(image if images.is_deep(image) else image.convert(mode)))
        blank = ~np.isfinite(values[..., 0]) | (values[..., 0] == image.info.get("transparency"))
        alpha = ~blank * np.uint8(255)
    bands, name = np.moveaxis(values, -1, 0), images.name_of(source, "the change map")
    return Drawing(name, alpha.shape, lambda box: (bands[:, *box].copy(), alpha[box]), lossy)


def raster_drawing(raster: Raster) -> Drawing:
    from updiff.io.rasters import gdal, window_of

    dataset = raster.dataset

    def read(box: Box) -> tuple[np.ndarray, np.ndarray]:
        values, valid = raster.read(box)
        alpha = valid * np.uint8(255)
        with gdal(raster.path):
            if raster.colours[0] == "palette":
                table = np.array(list(dataset.colormap(1).values()), np.uint8).T
                colours = table.take(values[0], axis=1, mode="clip")
                return colours[:3], valid * colours[3]
            if raster.alpha and values.dtype == np.uint8:
                alpha = valid * dataset.read(raster.alpha[0], window=window_of(box))
        return values, alpha

    packing = {dataset.driver, str(dataset.profile.get("compress")).upper()}
    return Drawing(str(raster.path), raster.shape, read, bool(packing & {"JPEG", "WEBP"}), raster)


def open_drawing(source: images.Source) -> Drawing:
    if path := formats.gdal_path(source):
        from updiff.io.rasters import Raster

        return raster_drawing(Raster(path))
    return plain_drawing(source)
