"""How train.py trains a baseline."""

from itertools import pairwise

import torch

from updiff import weights
from updiff.baselines.base import BaselineConfig
from updiff.baselines.methods import METHODS
from updiff.checkpoint import Manifest
from updiff.ranks import Ranks
from updiff.training.recipes import Course, Options
from updiff.training.task import Recipe, Task


class BaselineCourse(Course):
    config: BaselineConfig

    def __init__(self, options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
        super().__init__(options, ranks, dtype)
        self.method = METHODS[options.method]
        self.config = self.method.config(options.preset, like=self.config)
        self.parts = {part: part for part in self.method.stages}
        self.builds_on = {later: earlier for earlier, later in pairwise(self.parts)}

    def recipe(self, part: str) -> Recipe:
        return self.method.recipe(self.options.preset)

    def task(self, part: str) -> Task:
        out, model = self.options.out, self.method.network(self.config)
        if part in self.builds_on:
            manifest = Manifest.read(out, self.options.method)
            manifest.require([self.builds_on[part]], out)
            earlier = weights.read(out / f"{self.builds_on[part]}.safetensors")
            model.load_state_dict(model.state_dict() | earlier)
        return self.method.stages[part](model)
