"""A whole photograph as an array."""

import numpy as np

from updiff.io.images import Source
from updiff.io.site import read_site


def read_photo(source: Source) -> np.ndarray:
    """Upright 8-bit RGB, (height, width, 3)."""
    site = read_site(source)
    return site.photo(site.whole)
