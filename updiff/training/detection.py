"""Training the judge, on real pairs only."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from updiff.config import Settings
from updiff.data import Scene
from updiff.devices import to_tensor
from updiff.evaluation.dminet import TILE, DMINet
from updiff.training import views
from updiff.training.task import Batch, Examples, Task, normal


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
        pre, post, change = map(to_tensor, pixels)
        pre, post = (recolour(image, rng) for image in (pre, post))
        return {"pre": pre, "post": post, "change": change}

    return Examples(make, seed, 16 * len(scenes))


def recolour(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Another season or sensor, so that the judge looks at buildings and not at colours."""
    mean, shift = image.mean(), 0.12 * rng.normal() + 0.03 * normal(rng, 3, 1, 1)
    return ((image - mean) * np.exp(0.2 * rng.normal()) + mean + shift).clamp(-1, 1)


class Detection(Task):
    model: DMINet
    columns = ("pre", "post", "detected", "change")

    def forward(self, batch: Batch) -> Batch:
        truth = (batch["change"][:, 0] > 0).long()
        losses = [
            weight * F.cross_entropy(logits.float(), truth)
            for heads in self.model(batch["pre"], batch["post"])
            for weight, logits in zip((1, 0.5), heads, strict=False)
        ]
        return {"loss": torch.stack(losses).sum()}

    def preview(self, example: Batch) -> list[Tensor]:
        found = self.model.detect(example["pre"], example["post"])
        return [example["pre"], example["post"], 2.0 * found - 1, example["change"]]

    def product(self) -> dict[str, Tensor]:
        return self.model.state_dict(keep_vars=True)  # batch norm's statistics too
