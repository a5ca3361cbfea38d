"""Corrections to land-cover labels, before anything learns from them."""

import numpy as np
from scipy import ndimage

from updiff.inference.cover import BUILDING, STREET, TREES, WATER

HALL = 44  # pixels; a roof that holds a square of this side is no house
POOL = 16  # the fewest pixels of one


def smoothed(mask: np.ndarray, side: int) -> np.ndarray:
    return ndimage.uniform_filter(mask * np.uint8(255), side) > 127


def hall_centres(cover: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter((cover == BUILDING) * np.uint8(255), HALL) > 245


def pools(pixels: np.ndarray, roofs: np.ndarray) -> np.ndarray:
    """Turquoise patches. The labels leave swimming pools out, and a neighbour's must be kept."""
    red, green, blue = np.moveaxis(pixels.astype(np.int16), -1, 0)
    turquoise = (np.minimum(green, blue) > red + 22) & (blue > 90) & (blue > green - 20)
    # Where much is turquoise, that is the photograph's cast.
    turquoise &= ~ndimage.maximum_filter(roofs, 5) & (turquoise.mean() < 0.003)
    patches, _ = ndimage.label(turquoise)
    large = np.bincount(patches.ravel()) >= POOL
    return ndimage.maximum_filter(turquoise & large[patches], 3)


def corrected(cover: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """With pools as water, large roofs whole, and outlines as smooth as a planner draws them."""
    result = np.zeros_like(cover)
    for label, side in ((TREES, 5), (WATER, 7), (STREET, 7)):
        result[smoothed(cover == label, side)] = label
    roofs, centres = cover == BUILDING, hall_centres(cover)
    result[pools(pixels, roofs) & (result != STREET)] = WATER
    if centres.any():
        closed = ndimage.minimum_filter(ndimage.maximum_filter(roofs, 9), 9)
        roofs |= ndimage.binary_fill_holes(closed & ndimage.maximum_filter(centres, 3 * HALL))
    result[roofs] = BUILDING
    return result
