"""Remembering the windows that a model has painted, so that an edit redoes only its own."""

import hashlib
from collections import OrderedDict

import numpy as np
from torch import Tensor

from updiff.common.plan import Plan
from updiff.inference.predictor import Predictor
from updiff.samplers import Sampling

BUDGET = 512 * 2**20  # bytes

Painted = tuple[np.ndarray, np.ndarray | None]


class Memory:
    """Stands in for `Predictor.paint`. Its key is all of the inputs, so it changes no result."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.painted: OrderedDict[bytes, Painted] = OrderedDict()

    def __call__(
        self,
        photo: np.ndarray,
        plan: Plan,
        zone: np.ndarray,
        z: Tensor,
        how: Sampling,
        corner: list[int],
    ) -> Painted:
        # A kind or a roof colour that is only elsewhere on the site leaves a blank layer here.
        built, roof = plan.built, [plan.roof] if plan.roof is not None and plan.roof.any() else []
        facts = how.sampler, how.steps, how.guidance, how.seed, corner, photo.shape, list(built)
        digest = hashlib.sha256(repr(facts).encode())
        for array in (photo, zone, z.cpu().numpy(), plan.allowed, *built.values(), *roof):
            digest.update(array.tobytes())
        if (key := digest.digest()) not in self.painted:
            self.painted[key] = self.predictor.paint(photo, plan, zone, z, how, corner)
        self.painted.move_to_end(key)
        while self.size() > BUDGET and len(self.painted) > 1:
            self.painted.popitem(last=False)
        return self.painted[key]

    def size(self) -> int:
        return sum(x.nbytes for pair in self.painted.values() for x in pair if x is not None)
