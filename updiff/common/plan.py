"""A plan: for each kind of thing, where it is to be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from updiff.common.pixels import Box, pad, resize, to_tensor


@dataclass(frozen=True)
class Plan:
    masks: dict[str, np.ndarray]  # by kind, such as "building"; each bool, (height, width)

    @classmethod
    def of_buildings(cls, mask: np.ndarray) -> "Plan":
        return cls({"building": mask})

    @property
    def marked(self) -> np.ndarray:
        """Where anything is planned."""
        return np.logical_or.reduce(list(self.masks.values()))

    def any(self) -> bool:
        return any(mask.any() for mask in self.masks.values())

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Plan":
        return Plan({kind: function(mask) for kind, mask in self.masks.items()})

    def crop(self, box: Box) -> "Plan":
        return self.map(lambda mask: mask[box])

    def resize(self, shape: Sequence[int], how: str = "bicubic") -> "Plan":
        return self.map(lambda mask: resize(mask, shape, how))

    def pad(self, shape: Sequence[int]) -> "Plan":
        return self.map(lambda mask: pad(mask, shape))

    def to_tensor(self, kinds: Sequence[str]) -> Tensor:
        """A model's input, (1, kinds, height, width): 1 where a kind is planned, and else -1."""
        blank = np.zeros_like(next(iter(self.masks.values())))
        return torch.cat([to_tensor(self.masks.get(kind, blank)) for kind in kinds], dim=1)


PlanReader = Callable[[Box], Plan]  # gives the plan of any window of a site
