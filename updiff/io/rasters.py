"""Rasters through GDAL, a window at a time, with their georeferencing, no-data and alpha."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import brightness, images, offline

MAX_SIDE = 100_000
EARTH_CENTRED = "EPSG:4978"  # metres, from the centre of the Earth
# Formats that hold their own pixels. Others, such as VRT, name files that may be anywhere.
DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP", "BMP", "GIF", "HFA", "NITF", "GPKG"]


def one_line(error: BaseException) -> str:
    return textwrap.shorten(str(error.__cause__ or error), 200)


@contextmanager
def gdal(path: object) -> Iterator[None]:
    """Bound GDAL's cache, a twentieth of all memory by default, and name the file at fault."""
    try:
        with (
            offline.no_exemptions(),
            rasterio.Env(GDAL_CACHEMAX=256 * 2**20, **offline.OPTIONS),
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        ):
            yield
    except (RasterioError, CPLE_BaseError, CRSError) as error:
        raise InputError(f"{path}: {one_line(error)}") from error


def open_dataset(path: Path) -> Any:
    with gdal(path):
        return rasterio.io.DatasetReader(str(path.absolute()), driver=DRIVERS)


def is_plain(path: Path) -> bool:
    """Whether a TIFF is a mere picture, of a size and with bands that Pillow can hold."""
    with gdal(path), open_dataset(path) as file:
        placed = file.crs or not file.transform.is_identity or file.gcps[0] or file.rpcs
        masked = file.nodata is not None or file.mask_flag_enums[0] == [MaskFlags.per_dataset]
        bands = file.count == 1 or (file.count <= 4 and file.dtypes[0] == "uint8")
        return bands and not (placed or masked) and math.prod(file.shape) <= images.MAX_PIXELS


def is_on_earth(crs: CRS | None) -> bool:
    """A surveyor's local grid is not."""
    return bool(crs and (crs.is_geographic or crs.is_projected))


def window_of(box: Box) -> Window:
    return Window.from_slices(*box)


class Raster:
    def __init__(self, path: Path) -> None:
        self.path, self.dataset = path, open_dataset(path)
        dataset = self.dataset
        self.shape: tuple[int, int] = dataset.shape
        if max(self.shape) > MAX_SIDE:
            raise InputError(f"{path}: larger than the limit of {MAX_SIDE:,} px on a side")
        self.colours = names = [kind.name for kind in dataset.colorinterp]
        if not names or "complex" in dataset.dtypes[0] or "cyan" in names:
            raise InputError(f"{path}: its bands are neither grey nor RGB, so it is no picture")
        self.placed = not dataset.transform.is_identity
        if not self.placed and (dataset.gcps[0] or dataset.rpcs):
            raise InputError(f"{path}: is placed by control points; put it on a grid (gdalwarp)")
        self.crs = dataset.crs if self.placed else None
        if self.placed and not self.crs and (prj := path.with_suffix(".prj")).is_file():
            with gdal(prj):  # ArcGIS's companion of a world file, which GDAL passes over
                self.crs = CRS.from_wkt(prj.read_text("utf-8-sig", "replace"))
        self.alpha = [index + 1 for index, name in enumerate(names) if name == "alpha"]
        others = [band for band in dataset.indexes if band not in self.alpha] or [1]
        self.bands = others[:3] if len(others) >= 3 else others[:1]
        if {"red", "green", "blue"} <= set(names):
            self.bands = [names.index(colour) + 1 for colour in ("red", "green", "blue")]

    @cached_property
    def levels(self) -> tuple[float, float]:
        """The values of black and white: one stretch for all windows."""
        if self.dataset.dtypes[0] == "uint8":
            return 0, 255
        values, valid = self.thinned()
        return brightness.value_range(values[:, valid])

    def as_rgb(self, values: np.ndarray) -> np.ndarray:
        pixels = brightness.to_bytes(np.moveaxis(values, 0, -1), *self.levels)
        return pixels.repeat(3 // len(values), axis=-1)

    def thinned(self) -> tuple[np.ndarray, np.ndarray]:
        """All of it, at 1024 px at most."""
        step = math.ceil(max(self.shape) / 1024)
        return self.read(None, out_shape=tuple(math.ceil(side / step) for side in self.shape))

    def overview(self) -> np.ndarray:
        return self.as_rgb(self.thinned()[0])

    def pixel_size(self) -> tuple[float, float] | None:
        """Metres on the ground at the site's centre, whatever the CRS's unit and distortion."""
        if not self.crs:
            return None
        row, column = (side // 2 for side in self.shape)
        xs, ys = self.dataset.xy([row, row + 1, row], [column, column, column + 1])
        with gdal(self.path):
            if is_on_earth(self.crs):
                points = rasterio.warp.transform(self.crs, EARTH_CENTRED, xs, ys, [0, 0, 0])
            else:
                points = np.array([xs, ys]) * self.crs.units_factor[1]
        centre, below, beside = np.array(points).T
        return math.dist(centre, below), math.dist(centre, beside)

    def read(self, box: Box | None, **how: Any) -> tuple[np.ndarray, np.ndarray]:
        """The visible bands as stored, (bands, height, width), and where they hold data."""
        how["window"] = box and window_of(box)
        with gdal(self.path), warnings.catch_warnings(action="ignore"):  # of no-data beside alpha
            values = self.dataset.read(self.bands, **how)
            valid = self.dataset.read_masks(self.bands, **how).any(axis=0)
            if self.alpha:  # GDAL's mask has it only as the second band of two or fourth of four
                valid &= self.dataset.read(self.alpha[0], **how) > 0
        return values, valid & np.isfinite(values).all(axis=0)
