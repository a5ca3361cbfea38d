"""What the loop trains: a model with its loss."""

from typing import cast

from torch import Tensor, nn

from updiff.model import UPDiff
from updiff.samplers import Sampling
from updiff.training.data import Batch


class Task(nn.Module):
    """A model and its loss. Those of the model's weights that need gradients are its product."""

    columns: tuple[str, ...] = ("site", "plan", "generated", "real")
    divisible = True  # whether ranks can share a batch; if not, each of them takes all of it

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Batch:
        """Means over the batch: `loss`, which is minimised, and any others worth logging."""
        raise NotImplementedError

    def sample(self, example: Batch) -> Tensor:
        model = cast(UPDiff, self.model)
        how = Sampling(model.config.sampler, model.config.steps, model.config.guidance)
        return model.generate(example["site"], example["plan"], example["noise"], how)

    def preview(self, example: Batch) -> list[Tensor]:
        """An image for each column: by default, the inputs, a sample and the real image."""
        return [example["site"], example["plan"], self.sample(example), example["post"]]

    def product(self) -> dict[str, Tensor]:
        return {k: p for k, p in self.model.named_parameters() if p.requires_grad}
