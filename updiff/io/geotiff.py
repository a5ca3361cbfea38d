"""A result as a GeoTIFF, which has its site's grid, bands, data type and no-data."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

from updiff.common.files import atomic
from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import brightness, images
from updiff.io.rasters import Raster, gdal, window_of

LOSSLESS = (None, "deflate", "lzw", "zstd", "packbits", "lzma")


class RasterCanvas:
    """A `site.Canvas` on the copy of a raster, in that file's own bands and units."""

    def __init__(self, raster: Raster, target: Any) -> None:
        self.raster, self.target = raster, target
        self.written: list[Box] = []

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before, valid = self.raster.read(box)
        now = self.target.read(self.raster.bands, window=window_of(box))
        return np.moveaxis(before, 0, -1), np.moveaxis(now, 0, -1), valid

    def write(self, box: Box, values: np.ndarray) -> None:
        self.target.write(np.moveaxis(values, -1, 0), self.raster.bands, window=window_of(box))
        self.written.append(box)

    def from_rgb(self, pixels: np.ndarray) -> np.ndarray:
        black, white = self.raster.levels
        visible = pixels if len(self.raster.bands) == 3 else (pixels @ brightness.LUMA)[..., None]
        return black + visible * np.float32((white - black) / 255)

    def storable(self, values: np.ndarray) -> np.ndarray:
        """Values in the file's type, none of which will be taken for no-data."""
        kind, nodata = np.dtype(self.target.dtypes[0]), self.target.nodata
        if kind.kind != "f":
            values = values.round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
        if nodata is not None:
            step = 1e-6 if kind.kind == "f" else 1 if nodata < self.raster.levels[1] else -1
            values = np.where(values == nodata, nodata + step, values)
        return values.astype(kind)


def copy(raster: Raster, path: Path) -> None:
    """A file with the same pixels, which can be changed in places without loss elsewhere."""
    source = raster.dataset
    converted = "SOURCE_COLOR_SPACE" in source.tags(ns="IMAGE_STRUCTURE")  # CMYK, read as RGB
    plain = source.driver == "GTiff" and len(source.files) == 1 and not source.overviews(1)
    lossless = source.profile.get("compress") in LOSSLESS
    if plain and lossless and not converted and raster.path.stat().st_size < 2**31:
        shutil.copyfile(raster.path, path)
    else:
        options = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False):
            rasterio.shutil.copy(source, path, driver="GTiff", **options)


def contents(dataset: Any, boxes: list[Box]) -> list[object]:
    sums = [zlib.crc32(dataset.read(window=window_of(box))) for box in boxes]
    return [dataset.tags().get("TIFFTAG_IMAGEDESCRIPTION"), *sums]


@contextmanager
def output(raster: Raster, path: Path, description: str) -> Iterator[RasterCanvas]:
    with atomic(path) as scratch:
        try:
            with gdal(path):
                copy(raster, scratch)
                # The copy of a cloud-optimised file is changed in place too, and is then plain.
                with rasterio.open(scratch, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as target:
                    if raster.crs and not target.crs:
                        target.crs = raster.crs
                    target.update_tags(TIFFTAG_IMAGEDESCRIPTION=description or "Generated")
                    yield (canvas := RasterCanvas(raster, target))
                    expected = contents(target, canvas.written)
                # Most is written as the file closes, and a failure then raises nothing.
                with rasterio.open(scratch) as saved:
                    whole = contents(saved, canvas.written) == expected
        except InputError as error:
            if not str(error).startswith(f"{path}: "):
                raise
            whole = False
        if not whole:
            raise OSError("it is incomplete: the disk is full, or the site's file is damaged")
    images.remove_sidecars(path, ".aux.xml")
