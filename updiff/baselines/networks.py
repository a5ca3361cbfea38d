"""Each baseline's network and sizes."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from updiff.baselines import ddpm, ddpm_cd, spade, unet, vq
from updiff.baselines.base import Baseline, BaselineConfig
from updiff.config import Settings

Size = dict[str, Any]  # fields of BaselineConfig

EVERY_SIZE: dict[str, Size] = {
    "paper": {"blocks": 2, "groups": 32, "steps": 50, "guidance": 1.0},
    "small": {"tile": 96, "patch": 2, "prediction": "image", "steps": 12, "guidance": 1.0},
}


@dataclass(frozen=True)
class Network:
    build: Callable[[BaselineConfig], Baseline]
    paper: Size
    small: Size

    def config(self, preset: str, like: Settings) -> BaselineConfig:
        """It sees a site as `like`, UP-Diff of the same preset, does."""
        shared = {field.name: getattr(like, field.name) for field in fields(Settings)}
        own = self.paper if preset == "paper" else self.small
        return BaselineConfig(**shared | EVERY_SIZE[preset] | own)


UNET_PAPER = {"widths": (64, 128, 256, 512, 1024)}
UNET_SMALL = {"widths": (32, 64, 128, 192)}
VQ_PAPER = {"widths": (128, 256, 512, 512), "codes": 8192}
VQ_SMALL = {"widths": (32, 64), "codes": 512}
NETWORKS = {
    "unet": Network(unet.UNet, UNET_PAPER, UNET_SMALL),
    "unet++": Network(unet.NestedUNet, UNET_PAPER, UNET_SMALL),
    "spade": Network(
        spade.SPADE,
        paper={"widths": (64, 128, 256, 512, 1024, 1024, 1024), "hidden": 128},
        small={"widths": (32, 64, 128, 128), "hidden": 32},
    ),
    "vqvae": Network(vq.VQAutoencoder, VQ_PAPER, VQ_SMALL),
    "vqgan": Network(vq.VQAutoencoder, VQ_PAPER, VQ_SMALL),
    "ddpm": Network(
        ddpm.DDPM,
        paper={"widths": (128, 128, 256, 256, 512, 512), "signal": 0.25},
        small={"widths": (32, 64, 96), "signal": 0.5, "tile": 64, "guidance": 2.0},
    ),
    "ddpm-cd": Network(
        ddpm_cd.DDPMCD,
        paper={"widths": (128, 128, 256, 256, 512, 512), "hidden": 64},
        small={"widths": (32, 64, 96), "hidden": 64},
    ),
}
