"""DDPM-CD (Bandara et al., 2022): a light head on the features of a frozen diffusion model.

The original detects change between two dates. This generative form is our reading: its inputs are
the site and the plan, and its head gives an image.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.baselines.base import Baseline, BaselineConfig, Regression
from updiff.baselines.ddpm import PixelDiffusion
from updiff.training.data import Batch
from updiff.training.task import Task

TIMES = (50, 100, 400)


class SqueezeExcitation(nn.Module):
    """One gate for each channel and one for each position, added."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(
            nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width)
        )
        self.spatial = nn.Conv2d(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        channel = self.channel(x.mean(dim=(2, 3)))[:, :, None, None]
        return x * (channel.sigmoid() + self.spatial(x).sigmoid())


def conv_relu(inputs: int, width: int, size: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, width, size, padding=size // 2), nn.ReLU())


class Head(nn.Module):
    """Mixes each level's features, and merges the levels from coarse to fine."""

    def __init__(self, config: BaselineConfig, outputs: int) -> None:
        super().__init__()
        widths = config.widths[::-1]
        self.mix = nn.ModuleList(
            conv_relu(2 * len(TIMES) * width, width, 1) + conv_relu(width, width, 3)
            for width in widths
        )
        self.merge = nn.ModuleList(
            conv_relu(coarse, fine, 3).append(SqueezeExcitation(fine))
            for coarse, fine in pairwise(widths)
        )
        self.out = conv_relu(widths[-1], config.hidden, 3)
        self.out.append(nn.Conv2d(config.hidden, outputs, 3, padding=1))

    def forward(self, levels: list[Tensor]) -> Tensor:
        x, *finer = (mix(level) for mix, level in zip(self.mix, levels, strict=True))
        for merge, level in zip(self.merge, finer, strict=True):
            x = level + F.interpolate(merge(x), scale_factor=2, mode="bilinear")
        return self.out(x)


class DDPMCD(Baseline):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        self.backbone = PixelDiffusion(config, conditions=0)
        self.head = Head(config, 3 * self.area)

    @torch.no_grad()
    def features(self, site: Tensor, plan: Tensor, noise: Tensor) -> list[Tensor]:
        """On each level, the backbone's features of both inputs at each time, as channels."""
        passes = []
        for image in (site, plan.expand_as(site)):
            for t in torch.tensor(TIMES, device=site.device).split(1):
                x = self.backbone.stacked(self.backbone.noised(image, t, noise), t)
                passes.append(self.backbone.unet.features(x, t))
        return [torch.cat(level, dim=1) for level in zip(*passes, strict=True)]

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        return self.unfold(self.head(self.features(site, plan, noise)))


class BackboneTraining(Task):
    """Stage 1: Eq. 7 with no condition, on images of either date."""

    model: DDPMCD
    columns = ("noised", "denoised", "real")

    def __init__(self, model: DDPMCD) -> None:
        super().__init__(model)
        model.head.requires_grad_(False)

    def forward(self, batch: Batch) -> Batch:
        image = torch.where(batch["number"].view(-1, 1, 1, 1) % 2 > 0, batch["site"], batch["post"])
        return {"loss": self.model.backbone.loss(image, batch["t"], batch["noise"])}

    def preview(self, example: Batch) -> list[Tensor]:
        t = torch.full_like(example["t"], TIMES[1])
        noisy = self.model.backbone.noised(example["post"], t, example["noise"])
        return [noisy, self.model.backbone.denoised(noisy, t), example["post"]]


class HeadTraining(Regression):
    """Stage 2."""

    def __init__(self, model: DDPMCD) -> None:
        super().__init__(model)
        model.backbone.requires_grad_(False)
