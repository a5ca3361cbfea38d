"""UP-Diff: an aerial image and a map of planned changes in, the site after the change out."""

from pathlib import Path
from typing import TYPE_CHECKING

from updiff.errors import InputError

if TYPE_CHECKING:
    import torch

    from updiff.predictor import Predictor

__all__ = ["InputError", "load"]


def load(
    model: str | Path | None = None,
    device: "str | torch.device | None" = None,
    precision: str | None = None,
) -> "Predictor":
    """Open a model folder (by default the bundled one) on the best device and precision there."""
    from updiff.predictor import Predictor  # here, so that `--help` need not wait for torch

    return Predictor.open(model, device, precision)
