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
from updiff.io import weights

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
        self.vgg = pretrained(VGG, "features", max(VGG_TAPS) + 1)
        self.stem = pretrained(CONVNEXT, "stem", 2)
        self.stages = pretrained(CONVNEXT, "stages", 3)

    def forward(self, image: Tensor, shift: int) -> list[Tensor]:
        """The image itself, then five levels of features, each of unit size at every place."""
        x = image = (image + 0.1) / 0.45  # about ImageNet's mean and spread
        levels = [image]
        for index, layer in enumerate(self.vgg):
            x = layer(x)
            if index in VGG_TAPS:
                levels.append(x * (x.square().mean(1, keepdim=True) + 1e-2).rsqrt())
        # ConvNeXt cuts 4 px patches. Unless they move, the decoder learns to draw their grid.
        top, left = divmod(shift % 16, 4)
        x = self.stages[0](self.stem(F.pad(image, (-left, left, -top, top), "replicate")))
        for stage in self.stages[1:]:
            x = stage(x)
            levels.append(F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1))
        return levels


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
        plans = (F.adaptive_avg_pool2d(plan, (x.shape[2], x.shape[3])).to(x.dtype) for x in levels)
        inputs = (torch.cat(pair, dim=1) for pair in zip(levels, plans, strict=True))
        return [head(x).float() for head, x in zip(self.heads, inputs, strict=True)]
