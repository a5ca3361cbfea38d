"""What tells a decoded image from a photograph: small heads on frozen ImageNet features.

Judging such features rather than pixels (Projected GAN, Sauer et al., 2021) lets a critic learn
what real roofs and lawns look like in minutes. VGG's features tell textures apart, and
ConvNeXt's tell objects apart.
"""

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.evaluation.perceptual import VGG
from updiff.inference import winograd
from updiff.io import weights
from updiff.training.adversarial import mean_of, without_learning

CONVNEXT = "convnext_tiny.fb_in1k"
VGG_TAPS = (8, 15, 22)  # relu2_2, relu3_3 and relu4_3
# The channels of each level that `Features` gives, and the stride that its head starts with.
LEVELS = ((3, 4), (128, 2), (256, 1), (512, 1), (192, 1), (384, 1))


def pretrained(name: str, part: str, layers: int) -> nn.Sequential:
    """The first layers of one part of a timm model."""
    with torch.device("meta"):
        whole = timm.create_model(name).get_submodule(part)
    assert isinstance(whole, nn.Sequential)
    kept, stored = nn.Sequential(*list(whole)[:layers]), weights.imagenet(name)
    kept.load_state_dict({k: stored[f"{part}.{k}"] for k in kept.state_dict()}, assign=True)
    return kept.requires_grad_(False)


class Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vgg = winograd.speed_up(pretrained(VGG, "features", max(VGG_TAPS) + 1))
        self.stem = pretrained(CONVNEXT, "stem", 2)
        self.stages = pretrained(CONVNEXT, "stages", 3)

    def forward(self, image: Tensor, shift: Tensor) -> list[Tensor]:
        """The image itself, then five levels of features, each of unit size at every place."""
        x = image = (image + 0.1) / 0.45  # about ImageNet's mean and spread
        levels = [image]
        for index, layer in enumerate(self.vgg):
            x = layer(x)
            if index in VGG_TAPS:
                levels.append(x * (x.square().mean(1, keepdim=True) + 1e-2).rsqrt())
        # ConvNeXt cuts 4 px patches. Unless they move, the decoder learns to draw their grid.
        for dim, by in ((2, shift // 4 % 4), (3, shift % 4)):
            at = torch.arange(image.shape[dim], device=image.device)
            image = image.index_select(dim, (at + by).clamp(max=len(at) - 1))
        x = self.stages[0](self.stem(image.contiguous(memory_format=torch.channels_last)))
        for stage in self.stages[1:]:
            x = stage(x)
            levels.append(F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1))
        return levels


def perceptual_loss(fake: list[Tensor], real: list[Tensor], weight: Tensor | float = 1) -> Tensor:
    """The mean squared distance between two images' features."""
    errors = (F.mse_loss(f, r, reduction="none") for f, r in zip(fake[1:], real[1:], strict=True))
    return mean_of([weight * error.mean(dim=(1, 2, 3), keepdim=True) for error in errors])


class Critic(nn.Module):
    """A head for each level. It sees the plan too, and scores each patch."""

    def __init__(self, plan_channels: int, width: int = 96) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels + plan_channels, width, stride, stride),
                nn.LeakyReLU(0.2),
                nn.Conv2d(width, width, 3, padding=1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(width, 1, 3, padding=1),
            )
            for channels, stride in LEVELS
        )

    def forward(self, levels: list[Tensor], plan: Tensor) -> list[Tensor]:
        plans = (F.avg_pool2d(plan, plan.shape[2] // x.shape[2]).to(x.dtype) for x in levels)
        inputs = (torch.cat(pair, dim=1) for pair in zip(levels, plans, strict=True))
        return [head(x).float() for head, x in zip(self.heads, inputs, strict=True)]

    def losses(self, fake: list[Tensor], real: list[Tensor], plan: Tensor) -> tuple[Tensor, Tensor]:
        """The generator's and the critic's. Each reaches only its own player's weights."""
        fooled = [F.softplus(-score) for score in without_learning(self, fake, plan)]
        on_fake = [F.softplus(score) for score in self([x.detach() for x in fake], plan)]
        return mean_of(fooled), mean_of(on_fake + [F.softplus(-x) for x in self(real, plan)])
