"""From a config and its tensors to an UP-Diff of the right class."""

from dataclasses import replace
from pathlib import Path

import torch

from updiff.config import Config
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.model import UPDiff
from updiff.planner import student
from updiff.planner.model import PlannerUPDiff
from updiff.small.model import SmallUPDiff
from weights_convert.convert import read_vae

# By a config's `prediction`, `negative` and `inpaints`.
CLASSES: dict[tuple[str, str, bool], type[UPDiff]] = {
    ("eps", "layout", False): UPDiff,
    ("v", "plan", False): SmallUPDiff,
    ("v", "plan", True): PlannerUPDiff,
}


def skeleton(config: Config) -> UPDiff:
    if (kind := (config.prediction, config.negative, config.inpaints)) not in CLASSES:
        raise InputError(f"no model has the prediction, negative side and inpainting {kind}")
    return weights.skeleton(CLASSES[kind], config)


def assemble(config: Config, tensors: weights.Tensors, where: object) -> UPDiff:
    """A frozen model of these tensors. Without a light decoder it uses the autoencoder's own."""
    tensors = {k: v for k, v in tensors.items() if not k.startswith(("shifts.", "critic."))}
    if not weights.under("decoder.", tensors):
        config = replace(config, decoder_widths=())
        if config.vae.source and not weights.under("vae.", tensors):
            tensors = tensors | weights.prefixed("vae.", read_vae(config.vae.source, config.vae))
    return weights.fill(skeleton(config), tensors, where)


def read_config(folder: Path) -> Config:
    return Manifest.read(folder, "updiff").config(Config, folder)


def read_model(folder: Path, dtype: torch.dtype | None = None) -> UPDiff:
    manifest = Manifest.read(folder, "updiff")
    config = manifest.config(Config, folder)
    decodes = not config.inpaints or "decoder" in manifest.parts
    manifest.require(["diffusion"] if decodes else ["diffusion", "student"], folder)
    tensors = manifest.tensors(folder, dtype)
    model = assemble(config, tensors, folder)
    if shifts := weights.under("shifts.", tensors):
        expected = {student.key(k): v for k, v in tensors.items() if student.is_shifted(k)}
        weights.check(shifts, expected, folder, {})
        model.student = assemble(config, tensors | student.shifted(tensors, shifts), folder)
    return model
