"""What the drawing page works on: a site, and the latest prediction of each alternative."""

import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np

from updiff.errors import InputError
from updiff.planner.rebuild import Picture, Rebuilder, scale_of
from updiff.planner.site import Site, open_site
from updiff.predictor import Predictor
from updiff.samplers import Sampling

MAX_SIDE = 4096  # what a browser's canvas handles at ease
ALTERNATIVES = 8


class Studio:
    site: Site

    def __init__(self, predictor: Predictor, how: Sampling, margin: int) -> None:
        self.predictor, self.how, self.margin = predictor, how, margin
        self.progress = 0.0

    def open(self, path: Path, pixel_size: float | None) -> None:
        """Start on another site. If it cannot be used, the present one stays."""
        site = open_site(path, None, pixel_size)
        if max(site.shape) > MAX_SIDE:
            raise InputError(f"{path}: the page takes up to {MAX_SIDE} px on a side; crop the site")
        photo = site.photo(site.whole)
        filled = site.filled(site.whole) if site.filled else photo
        site = replace(site, photo=photo.__getitem__, filled=filled.__getitem__)  # the file may go
        scale = scale_of(site, self.predictor.config)
        self.site, self.photo, self.name = site, photo, secrets.token_hex(8)
        self.metres = float(scale[1]) * self.predictor.config.pixel_size
        self.latest: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def describe(self) -> dict[str, object]:
        height, width = self.site.shape
        facts = {"name": self.name, "width": width, "height": height, "metres": self.metres}
        return facts | {"alternatives": ALTERNATIVES}

    def generate(self, plan: np.ndarray, alternative: int) -> np.ndarray:
        """Redo only what lies near the difference between this plan and the alternative's last."""
        if alternative not in range(ALTERNATIVES):
            raise InputError(f"there are {ALTERNATIVES} alternatives, counted from 0")
        before, result = self.latest.get(alternative, (np.zeros_like(plan), self.photo))
        site, edited = replace(self.site, plan=plan.__getitem__), plan != before
        self.progress, picture = 0.0, Picture(result)
        how = self.how._replace(
            seed=self.how.seed + alternative, progress=lambda f: setattr(self, "progress", f)
        )
        # Always from the photograph, never from an earlier result, so that edits add no wear.
        Rebuilder(self.predictor, site, edited.__getitem__, self.margin).run(how, picture)
        self.latest[alternative] = plan, picture.pixels
        return picture.pixels
