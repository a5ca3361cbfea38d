"""SPADE (Park et al., 2019): the site and the plan steer every normalisation layer."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from updiff.baselines.base import Baseline, BaselineConfig, same_for_each_pixel
from updiff.baselines.patchgan import (
    Discriminator,
    Layers,
    SpectralConv,
    fooling_loss,
    hinge_loss,
)
from updiff.evaluation.perceptual import load_lpips
from updiff.training.adversarial import mean_of, without_learning
from updiff.training.data import Batch
from updiff.training.task import Task

SCALES = 2
MATCHING, PERCEPTUAL = 10.0, 10.0  # weights, beside the adversarial loss's 1


class AdaptiveNorm(nn.Module):
    """Normalise each channel, then scale and shift each position by what the layout says there."""

    def __init__(self, width: int, layout_width: int, hidden: int) -> None:
        super().__init__()
        self.shared = nn.Conv2d(layout_width, hidden, 3, padding=1)
        self.gamma = nn.Conv2d(hidden, width, 3, padding=1)
        self.beta = nn.Conv2d(hidden, width, 3, padding=1)

    def forward(self, x: Tensor, layout: Tensor) -> Tensor:
        hidden = self.shared(layout).relu()
        return (1 + self.gamma(hidden)) * F.instance_norm(x) + self.beta(hidden)


class Block(nn.Module):
    is_block = True  # to --checkpointing

    def __init__(self, inputs: int, width: int, layout_width: int, hidden: int) -> None:
        super().__init__()
        self.norm1 = AdaptiveNorm(inputs, layout_width, hidden)
        self.conv1 = SpectralConv(inputs, width, 3, padding=1)
        self.norm2 = AdaptiveNorm(width, layout_width, hidden)
        self.conv2 = SpectralConv(width, width, 3, padding=1)
        self.skip = None
        if inputs != width:
            self.skip_norm = AdaptiveNorm(inputs, layout_width, hidden)
            self.skip = SpectralConv(inputs, width, 1, bias=False)

    def forward(self, x: Tensor, layout: Tensor) -> Tensor:
        h = self.conv1(F.leaky_relu(self.norm1(x, layout), 0.2))
        h = self.conv2(F.leaky_relu(self.norm2(h, layout), 0.2))
        return h + (x if self.skip is None else self.skip(self.skip_norm(x, layout)))


class SPADE(Baseline):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        widths, layout_width = config.widths[::-1], config.input_channels * self.area
        self.start = nn.Conv2d(layout_width, widths[0], 3, padding=1)
        self.blocks = nn.ModuleList(
            Block(*pair, layout_width, config.hidden) for pair in pairwise((widths[0], *widths))
        )
        self.out = nn.Conv2d(widths[-1], 3 * self.area, 3, padding=1)
        same_for_each_pixel(self.out, self.area)

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        layouts = [self.joined(site, plan)]
        for _ in self.blocks[1:]:
            layouts.insert(0, F.avg_pool2d(layouts[0], 2))
        x = self.start(layouts[0])
        for block, layout in zip(self.blocks, layouts, strict=True):
            x = block(F.interpolate(x, layout.shape[2:]), layout)
        return self.unfold(self.out(F.leaky_relu(x, 0.2))).float().tanh()


def feature_matching(fake: list[Layers], real: list[Layers]) -> Tensor:
    """How unlike the photograph an image looks to the discriminator's inner layers."""
    distances = [
        sum(F.l1_loss(f, r.detach()) for f, r in zip(ours[:-1], theirs[:-1], strict=True))
        for ours, theirs in zip(fake, real, strict=True)
    ]
    return mean_of(distances)  # type: ignore[arg-type]


class SPADETraining(Task):
    def __init__(self, model: Baseline) -> None:
        super().__init__(model)
        self.discriminator = Discriminator(
            model.config.input_channels, model.config.widths[0], SCALES
        )
        self.lpips = load_lpips()

    def forward(self, batch: Batch) -> Batch:
        """Both players in one loss: each term reaches only its own player's weights."""
        inputs, post = (batch["site"], batch["plan"]), batch["post"]
        image = self.model(*inputs, batch["noise"])
        real = self.discriminator(post, *inputs)
        fake = without_learning(self.discriminator, image, *inputs)
        matching, perceptual = feature_matching(fake, real), self.lpips(image, post).mean()
        critic = hinge_loss(real, self.discriminator(image.detach(), *inputs))
        loss = fooling_loss(fake) + MATCHING * matching + PERCEPTUAL * perceptual + critic
        return {"loss": loss, "matching": matching, "perceptual": perceptual, "critic": critic}
