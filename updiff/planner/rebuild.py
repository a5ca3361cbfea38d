"""Predicting a site window by window, at the model's resolution, and only where it is needed."""

import math
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor

from updiff import tiles
from updiff.config import LATENT_STRIDE, MARGIN, Settings
from updiff.errors import InputError
from updiff.planner.site import Reader, Site
from updiff.samplers import Sampling
from updiff.tiles import Box

if TYPE_CHECKING:
    from updiff.predictor import Predictor

# Takes a window, its new pixels, and how much of their difference from the old ones to add.
Output = Callable[[Box, np.ndarray, np.ndarray], None]

COARSEST, FINEST = 4, 1 / 16  # a site's pixel size, over the model's
CORE = 2048  # a window's side, before its context, in the model's pixels
CONTEXT = 128
SEAM = 16  # two windows cross-fade this far to each side of their border
SLACK = 8  # what `tiles.distance` may be out by


class Picture:
    """An output in memory."""

    def __init__(self, before: np.ndarray) -> None:
        self.before, self.pixels = before, before.copy()

    def __call__(self, box: Box, new: np.ndarray, weight: np.ndarray) -> None:
        step = weight[..., None] * (new.astype(np.float32) - self.before[box])
        self.pixels[box] = (self.pixels[box] + step).round().clip(0, 255)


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


def resize(pixels: np.ndarray, shape: tuple[int, ...], nearest: bool = False) -> np.ndarray:
    if pixels.dtype == bool:
        return resize(pixels * np.uint8(255), shape, nearest) > 127
    kind = Image.Resampling.NEAREST if nearest else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(pixels).resize((shape[1], shape[0]), kind))


def match_season(new: Tensor, old: Tensor, zone: Tensor) -> Tensor:
    """Give `new` the contrast and the local colour of `old`, as found where the two will meet."""
    band = ((zone > 0) & (zone < 1)).float()
    if not band.any():
        return new
    spreads = [image[0][:, band[0, 0] > 0].std(dim=1).mean() + 0.01 for image in (old, new)]
    new = new * (spreads[0] / spreads[1]).clamp(0.5, 2)
    coarse = F.avg_pool2d(torch.cat([band * (old - new), band], dim=1), LATENT_STRIDE).cpu().numpy()
    # Far from the band, the local mean gives way to the mean of all of it.
    smooth = gaussian_filter(coarse, (0, 0, 4, 4)) + 0.05 * coarse.mean(axis=(2, 3), keepdims=True)
    offset = torch.from_numpy(smooth[:, :3] / smooth[:, 3:]).to(new)
    return new + F.interpolate(offset, new.shape[2:], mode="bilinear")


def grown(span: slice, by: float, limit: int, least: float = 0) -> slice:
    """`span` widened by `by` to each side, and to `least` in all, from a whole latent cell."""
    by = math.ceil(max(by, (least - (span.stop - span.start)) / 2))
    start = max(0, min(span.start - by, limit - math.ceil(least)))
    start -= start % LATENT_STRIDE
    return slice(start, min(limit, max(span.stop + by, start + math.ceil(least))))


def share(core: slice, window: slice, limit: int, seam: float) -> np.ndarray:
    """A core's weight along its window. Those of all cores add up to one."""
    at = np.arange(window.start, window.stop, dtype=np.float32) + 0.5

    def past(border: int) -> np.ndarray:
        if border in (0, limit):
            return np.full_like(at, border == 0)
        return np.clip((at - border) / (2 * seam) + 0.5, 0, 1)

    return past(core.start) - past(core.stop)


class Rebuilder:
    """One prediction. Only land near `around` changes; with none, all of it does."""

    def __init__(
        self, predictor: "Predictor", site: Site, around: Reader | None, margin: float
    ) -> None:
        self.predictor, self.site, self.around = predictor, site, around
        self.scale = scale_of(site, predictor.config)
        # In the site's pixels: all of the model's reach if the margin allows, and then a fade.
        margin, reach = max(margin - SLACK, 1), tiles.REACH / self.scale.max()
        self.solid, self.reach = min(reach, 0.75 * margin), min(1.2 * reach, margin)

    def cores(self) -> list[Box]:
        sides = (int(CORE / max(s, 0.75)) for s in self.scale)
        down, across = (
            [slice(start, min(start + side, limit)) for start in range(0, limit, side)]
            for side, limit in zip(sides, self.site.shape, strict=True)
        )
        return list(product(down, across))

    def widen(self, box: Box, by: float, least: float = 0) -> Box:
        rows, columns = (
            grown(span, by / s, limit, least / s)
            for span, s, limit in zip(box, self.scale, self.site.shape, strict=True)
        )
        return rows, columns

    def window(self, core: Box) -> Box | None:
        """What the model must see to make this core, if anything."""
        box = self.widen(core, CONTEXT)
        if self.around:
            marked = self.around(box)
            if not marked.any():
                return None
            found = (np.flatnonzero(marked.any(axis)) for axis in (1, 0))
            rows, columns = (
                slice(span.start + at[0], span.start + at[-1] + 1)
                for span, at in zip(box, found, strict=True)
            )
            wide = self.widen((rows, columns), CONTEXT)
            rows, columns = (
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(box, wide, strict=True)
            )
            box = rows, columns
        return self.widen(box, 0, least=self.predictor.config.tile)

    def make(self, core: Box, box: Box, how: Sampling) -> tuple[np.ndarray, np.ndarray]:
        """A window's new pixels, and their weights."""
        photo, plan = (self.site.filled or self.site.photo)(box), self.site.plan(box)
        shape = tuple(max(1, round(n * s)) for n, s in zip(plan.shape, self.scale, strict=True))
        top, left = (
            round(b.start * s / LATENT_STRIDE) for b, s in zip(box, self.scale, strict=True)
        )
        adjust = match_season if self.around and not self.predictor.config.local else None
        nearest = self.site.pixel_size is None  # then only a raw scene is resized: as in training
        seen = (resize(photo, shape, nearest), resize(plan, shape, nearest))
        new = self.predictor.paint(*seen, how, origin=(top, left), adjust=adjust)
        down, across = map(share, core, box, self.site.shape, SEAM / self.scale)
        weight = down[:, None] * across
        if self.around:
            away = tiles.distance(torch.from_numpy(self.around(box))[None, None])[0, 0].numpy()
            weight *= np.clip((self.reach - away) / (self.reach - self.solid), 0, 1)
        return resize(new, plan.shape), weight

    def run(self, how: Sampling, output: Output) -> None:
        work = [(core, box) for core in self.cores() if (box := self.window(core))]
        for index, (core, box) in enumerate(work):

            def progress(fraction: float, done: int = index) -> None:
                how.progress((done + fraction) / len(work))

            output(box, *self.make(core, box, how._replace(progress=progress)))


def rebuilder(predictor: "Predictor", site: Site, keep: bool, margin: int | None) -> Rebuilder:
    around = site.plan if keep or predictor.config.local else None
    return Rebuilder(predictor, site, around, (margin or MARGIN) if keep else math.inf)
