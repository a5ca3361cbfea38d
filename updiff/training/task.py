"""What the loop needs to know of the thing that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from updiff.model import UPDiff
from updiff.samplers import Sampling

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # over all ranks
    micro_batch: int  # on one rank at once
    save_every: int
    lr: float
    warmup: int
    betas: tuple[float, float] = (0.9, 0.999)
    muon: bool = False
    ema: float = 0.0  # the saved model is this moving average of the weights
    half: bool = False  # and is stored in fp16


@dataclass(frozen=True)
class Examples:
    """An endless, numbered series. Example n is a batch of one, and depends only on n."""

    make: Callable[[int, np.random.Generator], Batch]
    seed: int
    distinct: int

    def batch(self, numbers: Sequence[int]) -> Batch:
        made = [self.make(n, np.random.default_rng([self.seed, n])) for n in numbers]
        joined = {key: torch.cat([example[key] for example in made]) for key in made[0]}
        return joined | {"number": torch.tensor(numbers)}


class Task(nn.Module):
    """A model and its loss. Those of the model's weights that need gradients are its product."""

    columns: tuple[str, ...] = ("pre", "change", "generated", "real")

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Batch:
        """Means over the batch: `loss`, which is minimised, and any others worth logging."""
        raise NotImplementedError

    def preview(self, example: Batch) -> list[Tensor]:
        """An image for each column: by default, round what the model generates."""
        model, pre, change = cast(UPDiff, self.model), example["pre"], example["change"]
        how = Sampling(model.config.sampler, model.config.steps, model.config.guidance)
        image = model.generate(pre, change, example["noise"], torch.ones_like(change), how)
        return [pre, change, image, example["post"]]

    def product(self) -> dict[str, Tensor]:
        return {k: p for k, p in self.model.named_parameters() if p.requires_grad}


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))
