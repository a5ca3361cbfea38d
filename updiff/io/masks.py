"""Masks in any plain format: telling the marks from the background."""

import numpy as np
from PIL import Image, ImageFilter

from updiff.errors import InputError
from updiff.io.brightness import LUMA
from updiff.io.images import Source, is_deep, name_of, upright

SOFT_EDGE = 6  # pixels over which a drawn edge may fade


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


def read_mask(source: Source) -> np.ndarray:
    """True where a change is planned, (height, width)."""
    image = upright(source)
    return marked(ink(image, is_layer(image)), name_of(source, "the change map"))
