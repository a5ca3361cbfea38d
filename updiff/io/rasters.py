"""GeoTIFFs, a window at a time. A result has its site's grid, bands, data type and no-data."""

import math
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from updiff.common.files import atomic
from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import brightness

MAX_SIDE = 100_000
LOSSLESS = (None, "deflate", "lzw", "zstd", "packbits", "lzma")
EARTH_CENTRED = "EPSG:4978"  # metres, from the centre of the Earth


@contextmanager
def gdal(path: object) -> Iterator[None]:
    """Bound GDAL's cache, a twentieth of all memory by default, and name the file at fault."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=256 * 2**20):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise InputError(f"{path}: {' '.join(str(error.__cause__ or error).split())}") from error


def open_tiff(path: Path) -> Any:
    with gdal(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # Other drivers can name remote files. A PNG comes here only for its 16-bit colour.
        return rasterio.io.DatasetReader(str(path.absolute()), driver=["GTiff", "PNG"])


def has_grid(path: Path) -> bool:
    try:
        with open_tiff(path) as dataset:
            return bool(dataset.crs) or not dataset.transform.is_identity
    except InputError:
        return False  # the reader of plain images says what is wrong with it


def window_of(box: Box) -> Window:
    return Window.from_slices(*box)


def thinned(dataset: Any, bands: Sequence[int]) -> np.ma.MaskedArray:
    """The whole of some bands, at 1024 px at most."""
    step = math.ceil(max(dataset.shape) / 1024)
    shape = tuple(math.ceil(side / step) for side in dataset.shape)
    with gdal(dataset.name):
        return dataset.read(bands, out_shape=shape, masked=True)


class Raster:
    def __init__(self, path: Path) -> None:
        self.path, self.dataset = path, open_tiff(path)
        self.shape: tuple[int, int] = self.dataset.shape
        if max(self.shape) > MAX_SIDE:
            raise InputError(f"{path}: larger than the limit of {MAX_SIDE:,} px on a side")
        names = [kind.name for kind in self.dataset.colorinterp]
        if "palette" in names:
            raise InputError(f"{path}: has a colour table; expand it (gdal_translate -expand rgb)")
        colours = ("red", "green", "blue")
        if set(colours) <= set(names):
            self.bands = [names.index(colour) + 1 for colour in colours]
        else:
            self.bands = [1, 2, 3] if len(names) >= 3 else [1]
        self.black, self.white = 0.0, 255.0
        if self.dataset.dtypes[0] != "uint8":  # one stretch for all windows
            sample = thinned(self.dataset, self.bands).compressed()
            if np.isfinite(sample).any():
                self.black, self.white = brightness.value_range(sample[np.isfinite(sample)])

    def as_rgb(self, values: np.ndarray) -> np.ndarray:
        pixels = brightness.to_bytes(np.moveaxis(values, 0, -1), self.black, self.white)
        return pixels.repeat(3 // len(values), axis=-1)

    def overview(self) -> np.ndarray:
        return self.as_rgb(thinned(self.dataset, self.bands).filled(0))

    def pixel_size(self) -> tuple[float, float]:
        """Metres on the ground at the site's centre, whatever the CRS's unit and distortion."""
        if not self.dataset.crs:
            raise InputError(f"{self.path}: has a grid but no CRS, so no unit; give --pixel-size")
        row, column = (side // 2 for side in self.shape)
        xs, ys = self.dataset.xy([row, row + 1, row], [column, column, column + 1])
        with gdal(self.path):
            points = rasterio.warp.transform(self.dataset.crs, EARTH_CENTRED, xs, ys, [0, 0, 0])
        centre, below, beside = np.array(points).T
        return math.dist(centre, below), math.dist(centre, beside)

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The visible bands as stored, (bands, height, width), and where they hold data."""
        with gdal(self.path):
            values = self.dataset.read(self.bands, window=window_of(box))
            valid = self.dataset.read_masks(self.bands, window=window_of(box)).any(axis=0)
        return values, valid & np.isfinite(values).all(axis=0)

    def photo(self, box: Box) -> np.ndarray:
        return self.as_rgb(self.read(box)[0])

    def filled(self, box: Box) -> np.ndarray:
        """With the mean colour for no-data: a black collar would darken what is built beside it."""
        values, valid = self.read(box)
        pixels = self.as_rgb(values)
        if valid.any() and not valid.all():
            pixels[~valid] = pixels[valid].mean(axis=0)
        return pixels

    def copy(self, path: Path) -> None:
        """A file with the same pixels, which can be changed in places without loss elsewhere."""
        source = self.dataset
        plain = len(source.files) == 1 and not source.overviews(1)
        if (
            plain
            and source.profile.get("compress") in LOSSLESS
            and self.path.stat().st_size < 2**31
        ):
            shutil.copyfile(self.path, path)
        else:
            options = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False):
                rasterio.shutil.copy(source, path, driver="GTiff", **options)

    @contextmanager
    def output(self, path: Path) -> Iterator["RasterCanvas"]:
        with atomic(path) as scratch, gdal(path):
            self.copy(scratch)
            # The copy of a cloud-optimised file is changed in place too, and is then a plain one.
            with rasterio.open(scratch, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as target:
                yield RasterCanvas(self, target)


class RasterCanvas:
    """A `site.Canvas` on the copy of a GeoTIFF, in that file's own bands and units."""

    def __init__(self, raster: Raster, target: Any) -> None:
        self.raster, self.target = raster, target

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before, valid = self.raster.read(box)
        now = self.target.read(self.raster.bands, window=window_of(box))
        return np.moveaxis(before, 0, -1), np.moveaxis(now, 0, -1), valid

    def write(self, box: Box, values: np.ndarray) -> None:
        self.target.write(np.moveaxis(values, -1, 0), self.raster.bands, window=window_of(box))

    def from_rgb(self, pixels: np.ndarray) -> np.ndarray:
        raster = self.raster
        visible = pixels if len(raster.bands) == 3 else (pixels @ brightness.LUMA)[..., None]
        return raster.black + visible * np.float32((raster.white - raster.black) / 255)

    def storable(self, values: np.ndarray) -> np.ndarray:
        """Values in the file's type, none of which will be taken for no-data."""
        kind, nodata = np.dtype(self.target.dtypes[0]), self.target.nodata
        if kind.kind != "f":
            values = values.round().clip(np.iinfo(kind).min, np.iinfo(kind).max)
        if nodata is not None:
            step = 1e-6 if kind.kind == "f" else 1 if nodata < self.raster.white else -1
            values = np.where(values == nodata, nodata + step, values)
        return values.astype(kind)
