"""Opening and saving plain image files, whatever they show."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from updiff.common.files import atomic
from updiff.errors import InputError
from updiff.io.brightness import BRIGHT

Source = str | Path | IO[bytes] | Image.Image

MAX_PIXELS = 8192 * 8192
TIFF = (".tif", ".tiff")
DESCRIPTION, ORIENTATION = 0x010E, 0x0112  # EXIF tags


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


def has_deep_colour(image: Image.Image) -> bool:
    """Whether this is 16-bit colour, of which Pillow keeps only the high byte."""
    return image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))


def upright(source: Source) -> Image.Image:
    """The image, turned as its EXIF says."""
    with opened(source) as stored:
        deep = has_deep_colour(stored)
        image = ImageOps.exif_transpose(stored)
        image.format = stored.format
    if deep and np.percentile(np.asarray(image)[..., :3], BRIGHT) < 64:
        raise InputError(
            f"{name_of(source)}: 16-bit colour of a sensor's range; that needs a path, no EXIF "
            'rotation, and pip install ".[planner]"'
        )
    return image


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


def remove_sidecars(path: Path, *endings: str) -> None:
    """Remove what a GIS derived from the file that was here, and would show in this one's place."""
    for ending in (".ovr", ".ovr.aux.xml", ".aux", ".msk", ".msk.ovr", *endings):
        path.with_name(path.name + ending).unlink(missing_ok=True)


def save(image: Image.Image, path: Path, description: str = "") -> None:
    """`description`, in ASCII, goes into the file's metadata."""
    check_format(path)
    kind = Image.registered_extensions()[path.suffix.lower()]
    if image.mode == "RGBA" and kind not in ("PNG", "TIFF", "WEBP"):
        image = image.convert("RGB")
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[DESCRIPTION] = description
    text.add_text("Description", description)
    metadata = {"exif": exif, "pnginfo": text} if description else {}
    # Through memory, because Pillow's encoders miss a last write that a full disk cuts short.
    encoded = io.BytesIO()
    with atomic(path) as scratch:
        try:
            image.save(encoded, kind, compress_level=1, quality=95, **metadata)
        except ValueError as error:  # such as a size that the format cannot hold
            raise OSError(error) from error
        scratch.write_bytes(encoded.getvalue())
    remove_sidecars(path)
