"""A site and a result of any size, a view at a time."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from PIL import Image

from updiff.common.pixels import Box
from updiff.inference.windows import intersection
from updiff.io import brightness
from updiff.io.site import Site

BLOCK = 512  # pixels on a side


def shape_of(box: Box, step: int = 1) -> tuple[int, int]:
    height, width = (math.ceil((span.stop - span.start) / step) for span in box)
    return height, width


def inside(part: Box, box: Box) -> Box:
    """`part`, counted from the corner of `box`."""
    rows, columns = (
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, box, strict=True)
    )
    return rows, columns


def photo_view(site: Site, box: Box, step: int) -> Image.Image:
    """One pixel for each `step` of the site's, transparent where there is no data."""
    if site.raster:
        values, valid = site.raster.read(box, out_shape=shape_of(box, step))
        return Image.fromarray(np.dstack([site.raster.as_rgb(values), valid * np.uint8(255)]))
    image = Image.fromarray(site.photo(box)).reduce(step).convert("RGBA")
    if site.alpha:
        image.putalpha(Image.fromarray(site.alpha(box)).reduce(step))
    return image


class Overlay:
    """A `site.Canvas` that holds only the blocks that were painted on."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.blocks: dict[tuple[int, int], np.ndarray] = {}  # RGBA; opaque where it is new

    def parts(self, box: Box) -> Iterator[tuple[tuple[int, int], Box, Box]]:
        """Each block that meets `box`: its corner, and what they share, as each of them counts."""
        starts = (range(span.start - span.start % BLOCK, span.stop, BLOCK) for span in box)
        for top, left in product(*starts):
            block = slice(top, top + BLOCK), slice(left, left + BLOCK)
            shared = intersection(block, box)
            yield (top, left), inside(shared, block), inside(shared, box)

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before = self.site.photo(box)
        now = before.copy()
        for corner, there, here in self.parts(box):
            if corner in self.blocks:
                new = self.blocks[corner][there]
                np.copyto(now[here], new[..., :3], where=new[..., 3:] > 0)
        return before, now, self.site.alpha(box) > 0 if self.site.alpha else np.array(True)

    def write(self, box: Box, values: np.ndarray) -> None:
        changed = (values != self.site.photo(box)).any(axis=-1)
        layer = np.dstack([values, changed * np.uint8(255)])
        for corner, there, here in self.parts(box):
            if corner in self.blocks or changed[here].any():
                blank = np.zeros((BLOCK, BLOCK, 4), np.uint8)
                self.blocks.setdefault(corner, blank)[there] = layer[here]

    def from_rgb(self, pixels: np.ndarray) -> np.ndarray:
        grey = self.site.raster and len(self.site.raster.bands) == 1  # as its GeoTIFF will be
        return (pixels @ brightness.LUMA)[..., None] if grey else pixels.astype(np.float32)

    def storable(self, values: np.ndarray) -> np.ndarray:
        return values.round().clip(0, 255)

    def view(self, box: Box, step: int) -> Image.Image:
        """What to lay over `photo_view`. `box` starts on a multiple of `step`, a power of two."""
        image = Image.new("RGBA", shape_of(box, step)[::-1])
        for corner, there, (rows, columns) in self.parts(box):
            if corner in self.blocks:
                part = Image.fromarray(self.blocks[corner][there]).reduce(step)
                image.paste(part, (columns.start // step, rows.start // step))
        return image
