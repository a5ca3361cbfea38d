"""Photographs in any plain format."""

import numpy as np
from PIL import Image

from updiff.io.brightness import BRIGHT, to_bytes, value_range
from updiff.io.images import Source, is_deep, upright


def read_photo(source: Source) -> np.ndarray:
    """Upright 8-bit RGB, (height, width, 3)."""
    image = upright(source, BRIGHT)
    if is_deep(image):
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(to_bytes(values, *value_range(values)))
    return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))[..., :3]
