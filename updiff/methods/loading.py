"""From a model folder of any method to its network."""

from pathlib import Path

import torch
from torch import nn

from updiff.config import BASELINES
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.methods.assembly import read_model
lazy from updiff.baselines.base import BaselineConfig
lazy from updiff.baselines.networks import NETWORKS
lazy from updiff.methods.stages import METHODS


def read_generator(folder: Path, dtype: torch.dtype) -> nn.Module:
    """UP-Diff or a baseline."""
    manifest = Manifest.read(folder, "updiff", *BASELINES)
    if manifest.method == "updiff":
        return read_model(folder, dtype)
    manifest.require([stage.part for stage in METHODS[manifest.method, "paper"].stages], folder)
    config = manifest.config(BaselineConfig, folder)
    model = weights.skeleton(NETWORKS[manifest.method].build, config)
    return weights.fill(model, manifest.tensors(folder), folder)
