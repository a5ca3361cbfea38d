"""What the loop learns from, and the paper's training data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from updiff.common.pixels import to_tensor
from updiff.common.plan import Plan
from updiff.config import Settings
from updiff.diffusion import T
from updiff.io.datasets import Scene
from updiff.training import views

Batch = dict[str, Tensor]

DROP = 0.1  # the share of examples that train guidance's negative side
GOLDEN = (5**0.5 - 1) / 2


class Dataset(Protocol):
    """An endless, numbered series of examples. A batch depends only on its numbers."""

    @property
    def distinct(self) -> int:
        """How many examples there are before they repeat. Validation takes no more."""

    def batch(self, numbers: Sequence[int]) -> Batch: ...


@dataclass(frozen=True)
class Examples:
    """A `Dataset` that is made one example at a time, each as a batch of one."""

    make: Callable[[int, np.random.Generator], Batch]
    seed: int
    distinct: int

    def batch(self, numbers: Sequence[int]) -> Batch:
        made = [self.make(n, np.random.default_rng([self.seed, n])) for n in numbers]
        joined = {key: torch.cat([example[key] for example in made]) for key in made[0]}
        return joined | {"number": torch.tensor(numbers)}


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def as_example(pixels: views.Pixels, config: Settings) -> Batch:
    site, post, mask = pixels
    plan = Plan.of_buildings(mask).to_tensor(config.kinds)
    return {"site": to_tensor(site), "post": to_tensor(post), "plan": plan}


def draw_noise(number: int, size: int, config: Settings, rng: np.random.Generator) -> Batch:
    """Eq. 7's t and ε. Steps of the golden ratio make t uniform, and spread it over each batch."""
    channels, stride = config.noise
    return {
        "t": torch.tensor([int((number * GOLDEN + 0.02 * rng.random()) % 1 * T)]),
        "noise": normal(rng, 1, channels, size // stride, size // stride),
        "dropped": torch.tensor([rng.random() < DROP]),
    }


def paper_examples(scenes: list[Scene], config: Settings, seed: int) -> Examples:
    def make(number: int, rng: np.random.Generator) -> Batch:
        scene = scenes[views.shuffled(seed, number, len(scenes))]
        images = as_example(views.shrunk_view(scene, config, rng), config)
        example = draw_noise(number, config.tile, config, rng)
        posterior = normal(rng, *example["noise"].shape)
        return example | images | {"posterior": posterior}

    return Examples(make, seed, len(scenes))
