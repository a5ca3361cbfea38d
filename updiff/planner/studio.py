"""What the drawing page works on: a site, and the latest prediction of each alternative."""

import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np

from updiff import images
from updiff.errors import InputError
from updiff.model import Sampling
from updiff.planner.rebuild import Picture, Rebuilder, scale_of
from updiff.planner.site import Site, is_georeferenced
from updiff.predictor import Predictor

MAX_SIDE = 4096  # what a browser's canvas handles at ease
ALTERNATIVES = 8


class Studio:
    site: Site

    def __init__(self, predictor: Predictor, how: Sampling, margin: int) -> None:
        self.predictor, self.how, self.margin = predictor, how, margin
        self.progress = 0.0

    def open(self, path: Path, pixel_size: float | None) -> None:
        """Start on another site. If it cannot be used, the present one stays."""
        if is_georeferenced(path):
            from updiff.planner.geotiff import Raster

            raster = Raster(path)
            with raster.dataset:
                check_size(raster.shape, path)
                photo = raster.photo((slice(0, raster.shape[0]), slice(0, raster.shape[1])))
                size: tuple[float, float] | None = None if pixel_size else raster.pixel_size()
        else:
            with images.opened(path) as image:
                check_size(image.size, path)
            photo, size = images.read_photo(path), None
        site = Site.of(photo, np.zeros(photo.shape[:2], bool), pixel_size)
        site = replace(site, pixel_size=site.pixel_size or size)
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


def check_size(shape: tuple[int, ...], path: Path) -> None:
    if max(shape) > MAX_SIDE:
        raise InputError(f"{path}: the page takes up to {MAX_SIDE} px on a side; crop the site")
