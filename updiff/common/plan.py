"""A plan: for each kind of thing, where it is to be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from updiff.common.pixels import Box, pad, resize, to_tensor
from updiff.config import KINDS


@dataclass(frozen=True)
class Plan:
    """Its masks may overlap. `built` settles that."""

    masks: dict[str, np.ndarray]  # for some of KINDS, "protect" and "boundary"; bool, (h, w)
    roof: np.ndarray | None = None  # (h, w, 4) bytes: a colour, and 255 where one is asked for

    @classmethod
    def of_buildings(cls, mask: np.ndarray) -> Plan:
        return cls({"building": mask})

    @property
    def blank(self) -> np.ndarray:
        return np.zeros_like(next(iter(self.masks.values())))

    @property
    def allowed(self) -> np.ndarray:
        """Where the site may change: inside any boundary, and outside what is protected."""
        return self.masks.get("boundary", True) & ~self.masks.get("protect", self.blank)

    @property
    def built(self) -> dict[str, np.ndarray]:
        """Each kind that is left somewhere, where it is allowed and no earlier kind covers it."""
        free, built = self.allowed, {}
        for kind in KINDS:
            if kind in self.masks and (mask := self.masks[kind] & free).any():
                built[kind], free = mask, free & ~mask
        return built

    @property
    def marked(self) -> np.ndarray:
        """Where anything is to be built, planted or cleared."""
        return np.logical_or.reduce([self.blank, *self.built.values()])

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Plan:
        masks = {kind: function(mask) for kind, mask in self.masks.items()}
        return Plan(masks, None if self.roof is None else function(self.roof))

    def crop(self, box: Box) -> Plan:
        return self.map(lambda mask: mask[box])

    def resize(self, shape: Sequence[int], how: str = "bicubic") -> Plan:
        return self.map(lambda x: resize(x, shape, how if x.dtype == bool else "nearest"))

    def pad(self, shape: Sequence[int]) -> Plan:
        return self.map(lambda mask: pad(mask, shape))

    def to_tensor(self, kinds: Sequence[str]) -> Tensor:
        """A model's input, (1, kinds, height, width): 1 where a kind is planned, and else -1."""
        built = self.built
        return torch.cat([to_tensor(built.get(kind, self.blank)) for kind in kinds], dim=1)


PlanReader = Callable[[Box], Plan]  # gives the plan of any window of a site
