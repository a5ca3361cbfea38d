"""What the drawing page works on: a site, and the latest prediction of each alternative."""

import math
import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np

from updiff.common.plan import Plan
from updiff.errors import InputError
from updiff.inference.compositing import composite
from updiff.inference.predictor import Predictor
from updiff.inference.region import REACH, Region
from updiff.inference.windows import scale_of, split
from updiff.io.site import Picture, Site, open_site
from updiff.samplers import Sampling

MAX_SIDE = 4096  # what a browser's canvas handles at ease
ALTERNATIVES = 8


class Studio:
    site: Site

    def __init__(self, predictor: Predictor, how: Sampling, margin: float) -> None:
        self.predictor, self.how, self.margin = predictor, how, margin
        self.progress = 0.0

    def open(self, path: Path, pixel_size: float | None) -> None:
        """Start on another site. If it cannot be used, the present one stays."""
        site = open_site(path, pixel_size)
        if max(site.shape) > MAX_SIDE:
            raise InputError(f"{path}: the page takes up to {MAX_SIDE} px on a side; crop the site")
        held = site.picture()  # the file may go
        photo, alpha = held.before, None if held.alpha is None else held.alpha.__getitem__
        site = replace(site, photo=photo.__getitem__, alpha=alpha, raster=None)
        self.scale = scale_of(site, self.predictor.config)
        self.site, self.photo, self.name = site, photo, secrets.token_hex(8)
        self.metres = float(self.scale[1]) * self.predictor.config.pixel_size
        self.latest: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def describe(self) -> dict[str, object]:
        height, width = self.site.shape
        facts = {"name": self.name, "width": width, "height": height, "metres": self.metres}
        return facts | {"alternatives": ALTERNATIVES}

    def generate(self, mask: np.ndarray, alternative: int) -> np.ndarray:
        """Redo only what lies near the difference between this plan and the alternative's last."""
        if alternative not in range(ALTERNATIVES):
            raise InputError(f"there are {ALTERNATIVES} alternatives, counted from 0")
        before, result = self.latest.get(alternative, (np.zeros_like(mask), self.photo))
        plan, edited = (Plan.of_buildings(m).crop for m in (mask, mask != before))
        self.progress, fresh, picture = 0.0, Picture(self.photo), Picture(result)
        how = self.how._replace(
            seed=self.how.seed + alternative, progress=lambda f: setattr(self, "progress", f)
        )
        # Always from the photograph, never from an earlier result, so that edits add no wear.
        windows = split(self.site, self.predictor.config, edited)
        self.predictor.render(self.site, plan, fresh, how, True, math.inf, windows=windows)
        # All that an erased building had changed is replaced; the fade lies beyond that.
        region = Region(self.scale.max(), self.margin, solid=REACH, reach=1.2 * REACH)
        for window in windows:
            weight = region.weight(edited(window.box).marked) * window.share(self.site, self.scale)
            composite(picture, window.box, fresh.pixels[window.box], weight)
        self.latest[alternative] = mask, picture.pixels
        return picture.pixels
