"""Opening and saving plain image files, whatever they show."""

import importlib.util
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from updiff.common.files import atomic
from updiff.errors import InputError

Source = str | Path | IO[bytes] | Image.Image

MAX_PIXELS = 8192 * 8192
TIFF, GEOJSON = (".tif", ".tiff"), (".geojson", ".json")
ORIENTATION = 0x0112  # the EXIF tag


def has_suffix(source: Source, suffixes: tuple[str, ...]) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in suffixes


def name_of(source: Source, otherwise: str = "the image") -> str:
    if isinstance(source, str | Path):
        return str(source)
    return str(getattr(source, "filename", "") or otherwise)


class UnknownFormat(InputError):
    pass


def too_large(name: object) -> InputError:
    return InputError(f"{name}: larger than the limit of {MAX_PIXELS:,} pixels")


@contextmanager
def opened(source: Source) -> Iterator[Image.Image]:
    """An image whose pixels are not read yet. Any failure to read it names the file."""
    name = name_of(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = source if isinstance(source, Image.Image) else Image.open(source)
        try:
            if image.width * image.height > MAX_PIXELS:
                raise too_large(name)
            yield image
        finally:
            if image is not source:
                image.close()
    except Image.DecompressionBombError:
        raise too_large(name) from None
    except Image.UnidentifiedImageError:
        raise UnknownFormat(f"{name}: not an image in a format that can be read") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def upright(source: Source, percentile: float = 100) -> Image.Image:
    """The image, turned as its EXIF says. Its brightness is judged at `percentile`."""
    try:
        with opened(source) as stored:
            wide = stored.mode.startswith("RGB") and ";16" in str(getattr(stored, "tile", ""))
            orientation = stored.getexif().get(ORIENTATION, 1)
            image = ImageOps.exif_transpose(stored)
    except UnknownFormat:
        if not is_tiff(source):
            raise
        return read_bands(source, 1, "truncated, or a TIFF with bands of over 8 bits")
    # Pillow keeps only the high byte of 16-bit colour, which is next to nothing of a sensor's.
    if wide and np.percentile(np.asarray(image)[..., :3], percentile) < 64:
        return read_bands(source, orientation, "16-bit colour of a sensor's range")
    return image


def is_tiff(source: Source) -> bool:
    if not isinstance(source, str | Path):
        return False
    with Path(source).open("rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


def read_bands(source: Source, orientation: int, kind: str) -> Image.Image:
    """Colour of over 8 bits, which Pillow has no mode for, read as a GeoTIFF's is."""
    path = Path(name_of(source, ""))
    if not (path.is_file() and importlib.util.find_spec("rasterio")):
        raise InputError(
            f'{name_of(source)}: {kind}; that needs a path, and pip install ".[planner]"'
        )
    from updiff.io.rasters import Raster  # rasterio is optional

    raster = Raster(path)
    if math.prod(raster.shape) > MAX_PIXELS:
        raise too_large(path)
    image = Image.fromarray(raster.photo((slice(0, raster.shape[0]), slice(0, raster.shape[1]))))
    image.getexif()[ORIENTATION] = orientation
    return ImageOps.exif_transpose(image)


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def check_same_size(sizes: Sequence[tuple[Source, Sequence[int]]]) -> None:
    """Each entry is a source and its (height, width, ...)."""
    (first, expected), *others = sizes
    for source, shape in others:
        if tuple(shape[:2]) != tuple(expected[:2]):
            raise InputError(
                f"{name_of(source, 'the change map')} is {shape[1]}×{shape[0]} px, "
                f"but {name_of(first, 'the site')} is {expected[1]}×{expected[0]} px"
            )


def check_format(path: Path) -> None:
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise InputError(f"{path}: name the output as an image, such as .png, .jpg or .tif")


def save(image: Image.Image, path: Path) -> None:
    check_format(path)
    with atomic(path) as scratch:
        try:
            image.save(scratch, compress_level=1, quality=95)
        except ValueError as error:  # such as a size that the format cannot hold
            raise OSError(error) from error
