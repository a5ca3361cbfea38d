"""DDPM (Ho et al., 2020): UP-Diff's diffusion process and samplers, on the pixels themselves."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff import diffusion
from updiff.baselines.base import Baseline, BaselineConfig, Regression
from updiff.layers import ResBlock, Upsample, zeroed
from updiff.model import Sampling
from updiff.samplers import SAMPLERS, clean
from updiff.training.task import Batch
from updiff.unet import time_features
from updiff.vae import SelfAttention


class PixelUNet(nn.Module):
    def __init__(self, config: BaselineConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths, groups = config.widths, config.groups
        self.base, time_width = widths[0], 4 * widths[0]

        def level(inputs: int, width: int) -> nn.ModuleList:
            pairs = pairwise([inputs, *[width] * config.blocks])
            blocks = [ResBlock(*pair, groups, time_width) for pair in pairs]
            for block in blocks:
                zeroed(block.conv2)
            return nn.ModuleList(blocks)

        self.time_mlp = nn.Sequential(
            nn.Linear(self.base, time_width),
            nn.SiLU(),
            nn.Linear(time_width, time_width),
            nn.SiLU(),
        )
        self.enter = nn.ModuleList([nn.Conv2d(inputs, self.base, 3, padding=1)])
        self.enter.extend(nn.Conv2d(*pair, 3, stride=2, padding=1) for pair in pairwise(widths))
        self.down = nn.ModuleList(level(width, width) for width in widths)
        self.attention = SelfAttention(widths[-1], groups)
        self.up = nn.ModuleList(level(2 * width, width) for width in widths[::-1])
        self.rise = nn.ModuleList([nn.Identity(), *(Upsample(*p) for p in pairwise(widths[::-1]))])
        self.norm_out = nn.GroupNorm(groups, self.base)
        self.conv_out = zeroed(nn.Conv2d(self.base, outputs, 3, padding=1))

    def features(self, x: Tensor, t: Tensor) -> list[Tensor]:
        """What each level of the decoder gives, the coarsest first."""
        time, skips, levels = self.time_mlp(time_features(t, self.base).to(x.dtype)), [], []
        for enter, blocks in zip(self.enter, self.down, strict=True):
            x = enter(x)
            for block in blocks:  # type: ignore[attr-defined]
                x = block(x, time)
            skips.append(x)
        x = self.attention(x)
        for rise, blocks in zip(self.rise, self.up, strict=True):
            x = torch.cat([rise(x), skips.pop()], dim=1)
            for block in blocks:  # type: ignore[attr-defined]
                x = block(x, time)
            levels.append(x)
        return levels

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.conv_out(F.silu(self.norm_out(self.features(x, t)[-1])))


class PixelDiffusion(Baseline):
    """A noise predictor for images, which may read others stacked behind the noisy one."""

    def __init__(self, config: BaselineConfig, conditions: int) -> None:
        super().__init__(config)
        self.unet = PixelUNet(config, (3 + conditions) * self.area, 3 * self.area)

    def eps(self, x: Tensor, t: Tensor, *conditions: Tensor) -> Tensor:
        stacked = self.joined(x, *conditions).to(self.unet.norm_out.weight.dtype)
        output = self.unfold(self.unet(stacked, t)).float()
        return diffusion.eps_from_v(output, x, t) if self.config.prediction == "v" else output

    def loss(self, image: Tensor, t: Tensor, noise: Tensor, *conditions: Tensor) -> Tensor:
        """Eq. 7, weighted as `UPDiff.loss` is."""
        weight = diffusion.signal_and_noise(t)[0] ** -2 if self.config.prediction == "v" else 1
        predicted = self.eps(diffusion.add_noise(image, t, noise), t, *conditions)
        return diffusion.noise_loss(predicted, noise, weight)


class DDPM(PixelDiffusion):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config, conditions=4)

    def generate(
        self, pre: Tensor, change: Tensor, noise: Tensor, zone: Tensor, how: Sampling
    ) -> Tensor:
        passes = iter(range(how.steps + 1))

        def eps(x: Tensor, t: int) -> Tensor:
            how.progress(next(passes) / (how.steps + 1))
            time = torch.tensor([t], device=x.device)
            raw = self.tiled(lambda x, *site: self.eps(x, time, *site), (x, pre, change), zone)
            signal, sigma = diffusion.signal_and_noise(time)
            return (x - signal * clean(x, raw, t).clamp(-1, 1)) / sigma  # pixels have a range

        # The schedule leaves a little of the image at T, and over many pixels that shows its
        # colour. Pure noise would stand for mid-grey.
        start = diffusion.add_noise(pre, torch.tensor([diffusion.T - 1], device=pre.device), noise)
        return SAMPLERS[how.sampler](eps, start, how.steps, torch.Generator().manual_seed(how.seed))


class DDPMTraining(Regression):
    model: DDPM

    def forward(self, batch: Batch) -> Batch:
        names = ("post", "t", "noise", "pre", "change")
        return {"loss": self.model.loss(*(batch[name] for name in names))}
