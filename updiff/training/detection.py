"""Training the judge, on real pairs only."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from updiff.config import Settings
from updiff.evaluation.dminet import TILE, DMINet
from updiff.io.datasets import Scene
from updiff.training import views
from updiff.training.data import Batch, Examples, as_example, normal
from updiff.training.task import Task


def detection_examples(scenes: list[Scene], config: Settings, seed: int) -> Examples:
    """Crops at the scale of the model that will be judged: shrunk as the paper's, or not."""
    source = views.Views(scenes) if config.local else None
    size = TILE // 2 if source else min(TILE, config.tile)  # attention's cost is the area squared

    def make(number: int, rng: np.random.Generator) -> Batch:
        if source:
            index, top, left = source.locate(0.6, size, rng)
            pixels = views.flip(views.crop(source.read(index), top, left, size), rng)
        else:
            scene = scenes[views.shuffled(seed, number, len(scenes))]
            pixels = views.shrunk_view(scene, config, rng)
            top, left = views.place(pixels[2], size, False, rng)
            pixels = views.crop(pixels, top, left, size)
        example = as_example(pixels, config)
        return example | {date: recolour(example[date], rng) for date in ("site", "post")}

    return Examples(make, seed, 16 * len(scenes))


def recolour(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Another season or sensor, so that the judge looks at buildings and not at colours."""
    mean, shift = image.mean(), 0.12 * rng.normal() + 0.03 * normal(rng, 3, 1, 1)
    return ((image - mean) * np.exp(0.2 * rng.normal()) + mean + shift).clamp(-1, 1)


class Detection(Task):
    model: DMINet
    columns = ("site", "post", "detected", "plan")
    divisible = False  # batch norm makes each example's loss depend on the others

    def forward(self, batch: Batch) -> Batch:
        truth = (batch["plan"][:, 0] > 0).long()
        losses = [
            weight * F.cross_entropy(logits.float(), truth)
            for heads in self.model(batch["site"], batch["post"])
            for weight, logits in zip((1, 0.5), heads, strict=False)
        ]
        return {"loss": torch.stack(losses).sum()}

    def preview(self, example: Batch) -> list[Tensor]:
        found = self.model.detect(example["site"], example["post"])
        return [example["site"], example["post"], 2.0 * found - 1, example["plan"]]

    def product(self) -> dict[str, Tensor]:
        return self.model.state_dict(keep_vars=True)  # batch norm's statistics too
