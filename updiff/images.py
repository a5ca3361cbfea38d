"""The one reader of photographs and change maps, and the writer of pictures."""

import importlib.util
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps, TiffImagePlugin

from updiff.config import Settings
from updiff.errors import InputError
from updiff.files import atomic

Source = str | Path | IO[bytes] | Image.Image

MAX_PIXELS = 8192 * 8192
TIFF, GEOJSON = (".tif", ".tiff"), (".geojson", ".json")
SOFT_EDGE = 6  # pixels over which a drawn edge may fade
ORIENTATION = 0x0112  # the EXIF tag
BRIGHT = 99.5  # the percentile that stands for white; past it are glints and hot pixels
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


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
    from updiff.planner.geotiff import Raster

    raster = Raster(path)
    if math.prod(raster.shape) > MAX_PIXELS:
        raise too_large(path)
    image = Image.fromarray(raster.photo((slice(0, raster.shape[0]), slice(0, raster.shape[1]))))
    image.getexif()[ORIENTATION] = orientation
    return ImageOps.exif_transpose(image)


def is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and white: the type's own, or a sensor's usual spread."""
    dark, bright = np.percentile(values, (100 - BRIGHT, BRIGHT))
    if values.dtype.kind == "f" and dark > -0.1 and bright <= 2:  # reflectance may pass 1
        return 0, 1
    if dark >= 0 and bright <= 255:
        return 0, 255
    if dark >= 0 and bright <= 65535 and (bright >= 2**14 or not (values % 257).any()):
        return 0, 65535
    return dark, max(bright, dark + 1)


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (np.nan_to_num(values.astype(np.float32)) - black) * (255 / (white - black))
    return scaled.clip(0, 255).round().astype(np.uint8)


def read_photo(source: Source) -> np.ndarray:
    """Upright 8-bit RGB, (height, width, 3)."""
    image = upright(source, BRIGHT)
    if is_deep(image):
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(to_bytes(values, *value_range(values)))
    return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))[..., :3]


def is_layer(image: Image.Image) -> bool:
    """Whether this is a drawing on a transparent layer, and not a map on black with a collar."""
    if not image.has_transparency_data:
        return False
    pixels = np.asarray(image.convert("RGBA"))
    solid = pixels[..., 3] == 255
    if solid.all() or not solid.any():
        return not solid.any()
    dark = (pixels[solid, :3].max(axis=1) < 32).mean()
    return not (dark > 0.05 if solid.mean() > 0.5 else 0.5 < dark < 0.999)


def ink(image: Image.Image, layer: bool) -> np.ndarray:
    """How strongly each pixel is marked, on any scale. On a layer any colour marks, black too."""
    if is_deep(image):
        return np.nan_to_num(np.asarray(image, np.float32))
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    pixels = np.asarray(image.convert("RGBA"))
    return pixels[..., 3] if layer else (pixels[..., :3] @ LUMA) * pixels[..., 3]


def near(mask: np.ndarray) -> np.ndarray:
    image = Image.fromarray(mask).convert("L")
    return np.asarray(image.filter(ImageFilter.BoxBlur(SOFT_EDGE))) > 0


def marked(strength: np.ndarray, name: str) -> np.ndarray:
    """Split a map halfway between nothing and its mark. Refuse one that has no such two levels."""
    if strength.max() <= 0:
        return np.zeros(strength.shape, bool)
    level = np.median(strength[strength > strength.max() / 2])
    blank, full = strength < 0.15 * level, abs(strength - level) < 0.15 * level
    between = ~(blank | full)
    stray = between & ~(near(blank) & near(strength > level / 2)) if between.any() else between
    no_background = not blank.any() and np.ptp(strength) > 0.02 * level
    faint = strength[blank & (strength > 0)]  # such as the 1s of a 0/1 map with a few 255s
    third_level = full.sum() < faint.size < blank.sum() and np.ptp(faint) == 0
    if (
        no_background
        or third_level
        or stray.mean() > 0.01
        or between.sum() > 2 * full.sum() + 0.05 * full.size
    ):
        raise InputError(
            f"{name}: not a change map, which marks changes in one colour on black or on a "
            "transparent layer; this has other shades, as a photograph does"
        )
    return strength > level / 2


def read_change(source: Source) -> np.ndarray:
    """True where a change is planned, (height, width)."""
    image = upright(source)
    return marked(ink(image, is_layer(image)), name_of(source, "the change map"))


def check_same_size(sizes: Sequence[tuple[Source, Sequence[int]]]) -> None:
    """Each entry is a source and its (height, width, ...)."""
    (first, expected), *others = sizes
    for source, shape in others:
        if tuple(shape[:2]) != tuple(expected[:2]):
            raise InputError(
                f"{name_of(source, 'the change map')} is {shape[1]}×{shape[0]} px, "
                f"but {name_of(first, 'the site')} is {expected[1]}×{expected[0]} px"
            )


def read_site(pre: Source, change: Source) -> tuple[np.ndarray, np.ndarray]:
    photo, plan = read_photo(pre), read_change(change)
    check_same_size([(pre, photo.shape), (change, plan.shape)])
    return photo, plan


def shrink(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resize a whole scene as the authors do, by nearest neighbour."""
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.NEAREST))


def as_trained(pixels: np.ndarray, config: Settings) -> np.ndarray:
    """A raw scene shrunk to one tile, if that is how the model learnt; anything else as it is."""
    return shrink(pixels, config.tile) if config.is_raw_scene(pixels.shape) else pixels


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


def sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str], side: int) -> Image.Image:
    """A grid of pictures under column titles, each fitted into `side` pixels."""
    gap, header = 6, 28
    cells = [
        [ImageOps.contain(Image.fromarray(p).convert("RGB"), (side, side)) for p in row]
        for row in rows
    ]
    height = max(cell.height for row in cells for cell in row) + gap
    size = (len(titles) * (side + gap) + gap, header + len(rows) * height)
    page = Image.new("RGB", size, "white")
    for column, title in enumerate(titles):
        left = gap + column * (side + gap)
        ImageDraw.Draw(page).text((left, 5), title, "black", font_size=16)
        for index, row in enumerate(cells):
            page.paste(row[column], (left, header + index * height))
    return page


def gallery(pictures: dict[str, np.ndarray], columns: int, side: int) -> Image.Image:
    """Pictures of one size, each under its own title, `columns` to a row."""
    titles = list(pictures)
    groups = (titles[start : start + columns] for start in range(0, len(titles), columns))
    rows = [sheet([[pictures[title] for title in group]], group, side) for group in groups]
    page = Image.new("RGB", (rows[0].width, rows[0].height * len(rows)), "white")
    for index, row in enumerate(rows):
        page.paste(row, (0, index * row.height))
    return page
