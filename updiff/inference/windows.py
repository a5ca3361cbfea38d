"""Cutting a site into windows, which the model sees one at a time at its own resolution."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from updiff.common.pixels import Box
from updiff.common.plan import PlanReader
from updiff.config import LATENT_STRIDE, Settings
from updiff.errors import InputError
from updiff.inference.region import REACH
from updiff.io.site import Site

COARSEST, FINEST = 4, 1 / 16  # a site's pixel size, over the model's
CORE = 2048  # a window's side, before its context, in the model's pixels
CONTEXT = 128
SEAM = 16  # two windows cross-fade this far to each side of their border
APART = 2 * (REACH + SEAM) + 8  # marks with this much between them share no new pixel, and no seam


class Window(NamedTuple):
    core: Box  # the part of the site that it answers for
    box: Box  # and what the model sees to make that

    def share(self, site: Site, scale: np.ndarray) -> np.ndarray:
        """Its weight over its box. Those of all windows add up to one."""
        down, across = map(share_along, self.core, self.box, site.shape, SEAM / scale, strict=True)
        return down[:, None] * across


def scale_of(site: Site, config: Settings) -> np.ndarray:
    """Model pixels to one of the site's, down and across."""
    if site.pixel_size is None:
        return np.full(2, config.tile / site.shape[0] if config.is_raw_scene(site.shape) else 1.0)
    scale = np.array(site.pixel_size) / config.pixel_size
    if not FINEST <= scale.min() <= scale.max() <= COARSEST * 1.01:
        raise InputError(
            f"the site's pixels are {max(site.pixel_size):.3g} m and the model's are "
            f"{config.pixel_size:g} m; it takes imagery from {FINEST * config.pixel_size:.2g} m to "
            f"{COARSEST * config.pixel_size:g} m"
        )
    return np.where(abs(scale - 1) < 0.02, 1, scale)  # so little is not worth a blur


def grown(span: slice, by: float, limit: int, least: float = 0) -> slice:
    """`span` widened by `by` to each side, and to `least` in all, from a whole latent cell."""
    by = math.ceil(max(by, (least - (span.stop - span.start)) / 2))
    start = max(0, min(span.start - by, limit - math.ceil(least)))
    start -= start % LATENT_STRIDE
    return slice(start, min(limit, max(span.stop + by, start + math.ceil(least))))


def share_along(core: slice, window: slice, limit: int, seam: float) -> np.ndarray:
    at = np.arange(window.start, window.stop, dtype=np.float32) + 0.5

    def past(border: int) -> np.ndarray:
        if border in (0, limit):
            return np.full_like(at, border == 0)
        return np.clip((at - border) / (2 * seam) + 0.5, 0, 1)

    return past(core.start) - past(core.stop)


def split(site: Site, config: Settings, near: PlanReader | None) -> list[Window]:
    """Windows over the land round what `near` marks or, with none, over all of the site."""
    scale = scale_of(site, config)

    def widen(box: Box, by: float, least: float = 0) -> Box:
        rows, columns = map(grown, box, by / scale, site.shape, least / scale, strict=True)
        return rows, columns

    sides = (int(CORE / max(s, 0.75)) for s in scale)
    down, across = (
        [slice(start, min(start + side, limit)) for start in range(0, limit, side)]
        for side, limit in zip(sides, site.shape, strict=True)
    )
    gaps, windows = max(APART, config.tile) / scale, []
    for core in product(down, across):
        box = widen(core, CONTEXT)
        if not near:
            windows.append(Window(core, widen(box, 0, least=config.tile)))
            continue
        for part, group in groups(near(box).marked, box, core, gaps):
            seen = intersection(box, widen(group, CONTEXT))
            windows.append(Window(part, widen(seen, 0, least=config.tile)))
    return windows


def groups(marked: np.ndarray, box: Box, core: Box, gaps: np.ndarray) -> Iterator[tuple[Box, Box]]:
    """Each group of marks that empty strips wider than `gaps` set apart: its part of `core`, and
    its bounds. An edit to one group then leaves the windows of the others as they were."""
    if not marked.any() or any(span.start >= span.stop for span in core):
        return
    for axis, span in enumerate(box):
        at = np.flatnonzero(marked.any(1 - axis))
        if len(wide := np.flatnonzero(np.diff(at) > gaps[axis])):
            cut = int(at[wide[0]] + at[wide[0] + 1]) // 2
            sides = slice(0, span.start + cut), slice(span.start + cut, span.stop)
            for half, side in zip(np.split(marked, [cut], axis), sides, strict=True):
                yield from groups(half, within(box, side, axis), within(core, side, axis), gaps)
            return
    yield core, bounds(marked, box)


def within(box: Box, span: slice, axis: int) -> Box:
    return intersection(box, (box[0], span) if axis else (span, box[1]))


def bounds(marked: np.ndarray, box: Box) -> Box:
    """The least box of the site that holds all that is marked in its window `box`."""
    found = (span.start + np.flatnonzero(marked.any(1 - axis)) for axis, span in enumerate(box))
    rows, columns = (slice(at[0], at[-1] + 1) for at in found)
    return rows, columns


def intersection(*boxes: Box) -> Box:
    rows, columns = (
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(*boxes, strict=True)
    )
    return rows, columns
