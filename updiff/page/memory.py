"""Remembering what a model has painted, so that an edit redoes only its own tiles."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from updiff.common.plan import Plan
from updiff.inference.predictor import Predictor
from updiff.model import UPDiff
from updiff.samplers import Eps, Sampling

BUDGET = 512 * 2**20  # bytes

Painted = tuple[np.ndarray, np.ndarray | None]


class Recent:
    """The results of the latest calls, for any that has the same name and equal arguments."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, tuple[Tensor, ...], Any]] = []  # the oldest first

    def __call__[R](self, name: str, work: Callable[[], R], *arguments: Tensor) -> R:
        for index, (known, given, _) in enumerate(self.calls):
            if known == name and all(map(torch.equal, given, arguments, strict=True)):
                self.calls.append(self.calls.pop(index))
                return self.calls[-1][2]
        self.calls.append((name, arguments, result := work()))
        while sum(x.nbytes for _, given, _ in self.calls for x in given) > BUDGET:
            del self.calls[0]
        return result


class Student:
    """Stands in for one. It takes a single step, so an edit reaches no tile but those it is on."""

    def __init__(self, student: UPDiff, recent: Recent) -> None:
        self.student, self.recent, self.config = student, recent, student.config

    def guided(self, site: Tensor, plan: Tensor, scale: float) -> Eps:
        return lambda z, t: self.recent(
            "eps", lambda: self.student.guided(site, plan, scale)(z, t), z, site, plan
        )

    def decode(self, *tile: Tensor) -> Tensor:
        return self.recent("decode", lambda: self.student.decode(*tile), *tile)


class Memory:
    """Stands in for `Predictor.paint`. Its key is all of the inputs, so it changes no result."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.recent = copy.copy(predictor), Recent()
        if predictor.student:
            self.predictor.student = Student(predictor.student, self.recent)
        if label := predictor.label:
            self.predictor.label = lambda x: self.recent("label", lambda: label(x), torch.tensor(x))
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
