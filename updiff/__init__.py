"""UP-Diff: an aerial image and a map of planned changes in, the site after the change out."""

from pathlib import Path

lazy import torch

from updiff.errors import InputError
lazy from updiff.common.devices import pick_device, pick_dtype
lazy from updiff.inference.predictor import Predictor
lazy from updiff.io.models import BUNDLED
lazy from updiff.methods.loading import read_generator

__all__ = ["InputError", "load"]


def load(
    model: str | Path | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
) -> Predictor:
    """Open a model folder (by default the bundled one) on the best device and precision there."""
    device = pick_device(device)
    dtype = pick_dtype(device, precision)
    return Predictor(read_generator(Path(model or BUNDLED / "model"), dtype), device, dtype)
