"""The one rule of masks: all that differs from the background is a mark, but for soft edges."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io import images
from updiff.io.backgrounds import BACKGROUNDS, contrast, find_background, not_a_mask
from updiff.io.drawings import Drawing, open_drawing

REACH = 17  # pixels from a mark that its blur or its JPEG ripples may reach
SOFT_EDGE = 6  # pixels over which a drawn edge may fade


def patches(strength: np.ndarray, side: int, evenness: float = 1.0) -> np.ndarray:
    """The pixels in some square of `side`, whose least value is `evenness` of its greatest."""
    least, most = ndimage.minimum_filter(strength, side), ndimage.maximum_filter(strength, side)
    centres = (least > 0) & (least >= evenness * most)
    return ndimage.maximum_filter(centres, side, origin=side % 2 - 1)


def peak_near(strength: np.ndarray) -> np.ndarray:
    return np.maximum(ndimage.maximum_filter(strength, 2 * REACH + 1), strength.max() / 8)


def check_flat(strength: np.ndarray, name: str) -> None:
    peak = peak_near(strength)
    inside = ~ndimage.maximum_filter(strength <= 0.15 * peak, 2 * SOFT_EDGE + 1)
    shaded = inside & ~patches(strength, 3) & (strength < 0.75 * peak)
    if shaded.sum() > 0.05 * np.count_nonzero(strength):
        raise not_a_mask(name, "this has other shades, as a photograph does")


def marks(strength: np.ndarray, drawing: Drawing) -> np.ndarray:
    """The marks among pixels that differ from the background by `strength`."""
    some, top = strength > 0, strength.max()
    if strength.min(where=some, initial=top) >= 0.98 * top:
        return some
    strength = strength.astype(np.float32)
    if some.all() and drawing.shape == some.shape:
        raise not_a_mask(drawing.name, "this has another background, as a photograph does")
    check_flat(strength, drawing.name)
    peak = peak_near(strength)
    flat, faint = patches(strength, 2), some & (strength <= peak / 2)
    # What is faint is either marks of their own, which are flat, or the slopes of soft edges.
    ridges = (strength == ndimage.maximum_filter(strength, 3)) & (strength > peak / 32)
    if not drawing.lossy and (faint & ~flat & ~ridges).sum() <= 0.1 * faint.sum():
        return some
    paler = np.where(faint & patches(strength, 3) & (strength > peak / 16), strength, 0)
    paler = ndimage.maximum_filter(paler, 2 * SOFT_EDGE + 1)
    found = strength > np.where(paler > 0, paler, peak) / 2
    rest, _ = ndimage.label(~found)
    found |= ~np.isin(rest, rest[~some])  # a fill inside an outline
    if patches(np.where(found, 0, strength), 5, evenness=0.3).any():
        raise not_a_mask(drawing.name, "this has faint marks that its soft edges would hide")
    return found


def marked_blocks(drawing: Drawing, background: str) -> Iterator[tuple[Box, np.ndarray]]:
    if background not in BACKGROUNDS:
        raise InputError(f"the background is one of {', '.join(BACKGROUNDS)}, not {background!r}")
    for box in drawing.blocks():
        rows, columns = (
            slice(max(span.start - 2 * REACH, 0), min(span.stop + 2 * REACH, side))
            for span, side in zip(box, drawing.shape, strict=True)
        )
        values, alpha = drawing.read((rows, columns))
        ink = contrast(values, "white" if background == "white" else "black", drawing.lossy)
        if background == "transparent":
            # Any colour marks here, but a photograph with a collar is still no mask.
            found = marks(alpha, drawing)
            if found.mean() > 0.25:
                check_flat(np.where(found, ink, 0).astype(np.float32), drawing.name)
        else:
            found = marks(ink if alpha.min() == 255 else ink * (alpha / np.float32(255)), drawing)
        top, left = box[0].start - rows.start, box[1].start - columns.start
        yield box, found[top : box[0].stop - rows.start, left : box[1].stop - columns.start]


def whole_mask(drawing: Drawing, background: str) -> np.ndarray:
    if drawing.shape[0] * drawing.shape[1] > images.MAX_PIXELS:
        raise images.too_large(drawing.name)
    mask = np.empty(drawing.shape, bool)
    for box, found in marked_blocks(drawing, background):
        mask[box] = found
    return mask


def read_mask(source: images.Source, background: str | None = None) -> np.ndarray:
    """True where a building is planned, (height, width)."""
    drawing = open_drawing(source)
    return whole_mask(drawing, background or find_background(drawing, sparse=True))
