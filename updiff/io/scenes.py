"""A scene of a data set: a site at two dates, and the label of what changed."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from updiff.common.pixels import Box
from updiff.io import formats, images
from updiff.io.backgrounds import EitherWayRound, find_background
from updiff.io.drawings import Drawing, open_drawing
from updiff.io.masks import whole_mask
from updiff.io.site import read_site

SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".jp2"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def stored_values(drawing: Drawing) -> set[float]:
    """The least and greatest of each block."""
    blocks = (values[:, alpha > 0] for values, alpha in map(drawing.read, drawing.blocks()))
    return {float(end) for block in blocks if block.size for end in (block.min(), block.max())}


@cache
def counts_from_one(folder: Path) -> bool:
    """Whether labels are 1 and 2, as OSCD's are. One that is all 1 does not tell."""
    for path in filter(is_image, sorted(folder.iterdir())):
        if (found := stored_values(open_drawing(path))) - {1}:
            return found == {1, 2}
    return False


@dataclass(frozen=True)
class Scene:
    stem: str
    site: Path
    post: Path
    plan: Path
    window: tuple[int, int, int, int] | None = None  # top, bottom, left and right, of huge files
    background: str | None = None  # of the label, if the data set's layout tells

    @cached_property
    def header(self) -> tuple[tuple[int, ...], tuple[float, float] | None]:
        """The shape of the earlier image's file and any pixel size, without reading its pixels."""
        if formats.gdal_path(self.site):
            site = read_site(self.site)
            return site.shape, site.raster.pixel_size() if site.raster else None
        with images.opened(self.site) as image:
            return (image.height, image.width), None

    @property
    def box(self) -> Box | None:
        return self.window and (slice(*self.window[:2]), slice(*self.window[2:]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.box) if self.box else self.header[0]

    def label(self, drawing: Drawing | None = None) -> np.ndarray:
        """True where something changed. White is change, however much of it there is."""
        drawing = drawing or open_drawing(self.plan)
        drawing = drawing.crop(self.box) if self.box else drawing
        if stored_values(drawing) <= {1, 2} and counts_from_one(self.plan.parent):
            return drawing.read((slice(0, drawing.shape[0]), slice(0, drawing.shape[1])))[0][0] == 2
        try:
            on_layer = not self.background and find_background(drawing, False) == "transparent"
        except EitherWayRound:
            on_layer = False
        return whole_mask(drawing, self.background or ("transparent" if on_layer else "black"))

    def read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The site before and after, with any no-data filled in, and the mask of its plan."""
        dates, drawing = [read_site(self.site), read_site(self.post)], open_drawing(self.plan)
        shapes = [dates[0].shape, dates[1].shape, drawing.shape]
        images.check_same_size(list(zip((self.site, self.post, self.plan), shapes, strict=True)))
        box, label = self.box or dates[0].whole, self.label(drawing)
        for site in dates:
            if site.alpha:
                label &= site.alpha(box) > 0
        return dates[0].filled(box), dates[1].filled(box), label
