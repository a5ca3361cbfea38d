"""From a model folder of any method to its network."""

from pathlib import Path

import torch
from torch import nn

from updiff.config import BASELINES
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.methods.assembly import read_model


def read_generator(folder: Path, dtype: torch.dtype) -> nn.Module:
    """UP-Diff or a baseline."""
    manifest = Manifest.read(folder, "updiff", *BASELINES)
    if manifest.method == "updiff":
        return read_model(folder, dtype)
    # These import all that training needs, which UP-Diff's sampling should not wait for.
    from updiff.baselines.base import BaselineConfig
    from updiff.baselines.networks import NETWORKS
    from updiff.methods.stages import METHODS

    manifest.require([stage.part for stage in METHODS[manifest.method, "paper"].stages], folder)
    config = manifest.config(BaselineConfig, folder)
    model = weights.skeleton(NETWORKS[manifest.method].build, config)
    return weights.fill(model, manifest.tensors(folder), folder)
