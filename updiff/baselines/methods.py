"""Each baseline's network, sizes and stages."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from updiff import weights
from updiff.baselines import ddpm, ddpm_cd, spade, unet, vq
from updiff.baselines.base import Baseline, BaselineConfig, Regression
from updiff.checkpoint import Manifest
from updiff.config import Settings
from updiff.training.task import Recipe, Task

Size = dict[str, Any]  # fields of BaselineConfig

PAPER = Recipe(100_000, 8, 1, save_every=2000, lr=1e-4, warmup=1000, ema=0.999)
SMALL = Recipe(10_000, 8, 8, 1000, 2e-3, 100, (0.9, 0.99), muon=True, ema=0.995, half=True)
PAPER_GAN = replace(PAPER, betas=(0.5, 0.9))
SMALL_GAN = replace(SMALL, batch=4, micro_batch=4, lr=1.2e-3, betas=(0.5, 0.99), ema=0.99)
EVERY_SIZE: dict[str, Size] = {
    "paper": {"blocks": 2, "groups": 32, "steps": 50, "guidance": 1.0},
    "small": {"tile": 96, "patch": 2, "prediction": "image", "steps": 12, "guidance": 1.0},
}


@dataclass(frozen=True)
class Method:
    network: Callable[[BaselineConfig], Baseline]
    stages: dict[str, Callable[[Any], Task]]  # by the part of the model that each trains
    paper: Size
    small: Size
    recipes: tuple[Recipe, Recipe] = (PAPER, SMALL)  # for those two sizes

    def config(self, preset: str, like: Settings) -> BaselineConfig:
        """It sees a site as `like`, UP-Diff of the same preset, does."""
        shared = {field.name: getattr(like, field.name) for field in fields(Settings)}
        own = self.paper if preset == "paper" else self.small
        return BaselineConfig(**shared | EVERY_SIZE[preset] | own)

    def recipe(self, preset: str) -> Recipe:
        return self.recipes[preset == "small"]


VQ_PAPER = {"widths": (128, 256, 512, 512), "codes": 8192}
VQ_SMALL = {"widths": (32, 64), "codes": 512}
METHODS = {
    "unet": Method(
        unet.UNet,
        {"generator": Regression},
        paper={"widths": (64, 128, 256, 512, 1024)},
        small={"widths": (32, 64, 128, 192)},
    ),
    "unet++": Method(
        unet.NestedUNet,
        {"generator": unet.DeepSupervision},
        paper={"widths": (64, 128, 256, 512, 1024)},
        small={"widths": (32, 64, 128, 192)},
    ),
    "spade": Method(
        spade.SPADE,
        {"generator": spade.SPADETraining},
        paper={"widths": (64, 128, 256, 512, 1024, 1024, 1024), "hidden": 128},
        small={"widths": (32, 64, 128, 128), "hidden": 32},
        recipes=(PAPER_GAN, SMALL_GAN),
    ),
    "vqvae": Method(vq.VQAutoencoder, {"generator": vq.VQVAETraining}, VQ_PAPER, VQ_SMALL),
    "vqgan": Method(
        vq.VQAutoencoder,
        {"generator": vq.VQGANTraining},
        VQ_PAPER,
        VQ_SMALL,
        recipes=(PAPER_GAN, replace(SMALL_GAN, lr=4e-4)),
    ),
    "ddpm": Method(
        ddpm.DDPM,
        {"diffusion": ddpm.DDPMTraining},
        paper={"widths": (128, 128, 256, 256, 512, 512), "signal": 0.25},
        small={"widths": (32, 64, 96), "signal": 0.5, "tile": 64, "guidance": 2.0},
        recipes=(PAPER, replace(SMALL, lr=4e-3, ema=0.998)),
    ),
    "ddpm-cd": Method(
        ddpm_cd.DDPMCD,
        {"backbone": ddpm_cd.BackboneTraining, "head": ddpm_cd.HeadTraining},
        paper={"widths": (128, 128, 256, 256, 512, 512), "hidden": 64},
        small={"widths": (32, 64, 96), "hidden": 64},
    ),
}


def read_baseline(manifest: Manifest, folder: Path) -> Baseline:
    method = METHODS[manifest.method]
    manifest.require(list(method.stages), folder)
    with torch.device("meta"):
        model = method.network(manifest.config(BaselineConfig, folder))
    return weights.fill(model, manifest.tensors(folder), folder)
