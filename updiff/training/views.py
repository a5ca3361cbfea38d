"""Turning scenes into training examples. An example depends only on the seed and its number."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageFilter

from updiff.common.pixels import pad, resize
from updiff.config import Settings
from updiff.io.datasets import Scene, in_memory

Pixels = tuple[np.ndarray, np.ndarray, np.ndarray]  # the site, the later image, the plan's mask

VIEW = 256  # pixels on a side of a view
ON_CHANGE = 0.92  # the share of views that are placed on a change
MAX_TURN = 30  # degrees; more would put the sun in the north


@lru_cache(maxsize=4)
def epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, count]).permutation(count)


def shuffled(seed: int, number: int, count: int) -> int:
    """Which of `count` items example `number` uses: each once an epoch, in a new order."""
    epoch, place = divmod(number, count)
    return int(epoch_order(seed, epoch, count)[place])


def crop(pixels: Pixels, top: int, left: int, size: int) -> Pixels:
    site, post, plan = (p[top : top + size, left : left + size] for p in pixels)
    return site, post, plan


def flip(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    axes = tuple(np.flatnonzero(rng.random(2) < 0.5).tolist())
    site, post, plan = (np.flip(p, axes) for p in pixels)
    return site, post, plan


def shrunk_view(scene: Scene, config: Settings, rng: np.random.Generator) -> Pixels:
    """The paper's augmentation: the whole scene at 1 to 1.25 tiles, cropped and flipped."""
    pixels, tile = scene.read(), config.tile
    if not config.is_raw_scene(pixels[2].shape):  # sampling will take it at its own scale too
        pixels = at_least(pixels, tile)
        top, left = place(pixels[2], tile, False, rng)
        pixels = crop(pixels, top, left, tile)
    size = int(rng.integers(tile, tile * 5 // 4 + 1))
    site, post, plan = (resize(p, (size, size), "nearest") for p in pixels)
    top, left = rng.integers(size - tile + 1, size=2).tolist()
    return flip(crop((site, post, plan), top, left, tile), rng)


def at_least(pixels: Pixels, size: int) -> Pixels:
    site, post, plan = (pad(p, (size, size)) for p in pixels)
    return site, post, plan


def place(plan: np.ndarray, size: int, on_change: bool, rng: np.random.Generator) -> np.ndarray:
    """The top left corner of a crop: anywhere, or such that it holds a changed pixel."""
    room = np.array(plan.shape) - size
    changed = np.argwhere(plan[::4, ::4]) * 4 if on_change else ()
    if not len(changed):
        return rng.integers(room + 1)
    return np.clip(rng.choice(changed) - rng.integers(size // 8, size * 7 // 8, size=2), 0, room)


@dataclass(frozen=True)
class Palette:
    """How the season and the sensor differ between two dates, judged on unchanged land."""

    site_mean: np.ndarray
    post_mean: np.ndarray
    contrast: float  # of the site, over that of the later image

    @classmethod
    def of(cls, pixels: Pixels) -> Palette:
        site, post, plan = (p[::4, ::4] for p in pixels)
        around = Image.fromarray(plan).convert("L").filter(ImageFilter.BoxBlur(8))
        land = np.asarray(around) == 0
        site, post = (p[land] if land.mean() > 0.05 else p.reshape(-1, 3) for p in (site, post))
        contrast = (site.std(0).mean() + 1) / (post.std(0).mean() + 1)
        return cls(site.mean(0), post.mean(0), float(np.clip(contrast, 0.7, 1.7)))

    def unify(self, site: np.ndarray, post: np.ndarray, amount: float) -> list[np.ndarray]:
        """Give both dates one palette: the later one's at amount 0, the earlier one's at 1."""
        mean = self.post_mean + amount * (self.site_mean - self.post_mean)
        dates = ((site, self.site_mean, amount - 1), (post, self.post_mean, amount))
        tables = [
            (np.arange(256)[:, None] - own) * self.contrast**power + mean for _, own, power in dates
        ]
        return [
            np.asarray(Image.fromarray(p).point(table.clip(0, 255).round().T.ravel().tolist()))
            for (p, _, _), table in zip(dates, tables, strict=True)
        ]


class Views:
    """Squares of the scenes at their own resolution, mostly where something was built."""

    def __init__(self, scenes: list[Scene]) -> None:
        self.scenes = scenes
        self.read = lru_cache(in_memory(scenes))(lambda n: at_least(scenes[n].read(), VIEW))
        self.palette = cache(lambda index: Palette.of(self.read(index)))
        # The power evens the odds between scenes with a few houses and with whole suburbs.
        odds = np.array([scene.label().sum() for scene in scenes]) ** 0.75
        self.odds = odds / odds.sum() if odds.any() else None

    def locate(self, on_change: float, size: int, rng: np.random.Generator) -> tuple[int, int, int]:
        """A scene's index, and the top and left of a square in it."""
        focused = rng.random() < on_change
        index = int(rng.choice(len(self.scenes), p=self.odds if focused else None))
        top, left = place(self.read(index)[2], size, focused, rng)
        return index, top, left

    def view(self, number: int) -> Pixels:
        """View `number`, perhaps turned and mirrored, with both dates in one palette."""
        rng = np.random.default_rng(number)
        index, top, left = self.locate(ON_CHANGE, VIEW, rng)
        scene, margin = self.read(index), VIEW * 3 // 16
        angle = rng.uniform(-MAX_TURN, MAX_TURN) if rng.random() < 0.7 else 0
        wide = crop(scene, max(top - margin, 0), max(left - margin, 0), VIEW + 2 * margin)
        if angle and wide[2].shape == (VIEW + 2 * margin,) * 2:
            site, post, plan = (turn(p, angle) for p in (*wide[:2], wide[2] * np.uint8(255)))
            site, post, plan = crop((site, post, plan > 127), margin, margin, VIEW)
        else:
            site, post, plan = crop(scene, top, left, VIEW)
        site, post = self.palette(index).unify(site, post, np.clip(rng.uniform(-0.4, 1.2), 0, 1))
        step = rng.choice([1, -1])
        return site[:, ::step].copy(), post[:, ::step].copy(), plan[:, ::step].copy()


def turn(pixels: np.ndarray, angle: float) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).rotate(angle, Image.Resampling.BICUBIC))
