"""DDPM (Ho et al., 2020): UP-Diff's diffusion process and samplers, on the pixels themselves."""

from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff import diffusion
from updiff.baselines.base import Baseline, BaselineConfig
from updiff.layers import ResBlock, Upsample, start_as_identity, zeroed
from updiff.samplers import Sampling
from updiff.training.data import Batch
from updiff.training.task import Task
from updiff.unet import time_features, time_mlp
from updiff.vae import SelfAttention

SPREAD = 0.5  # about that of an image in [-1, 1]


class PixelUNet(nn.Module):
    def __init__(self, config: BaselineConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths, groups = config.widths, config.groups
        self.base, time_width = widths[0], 4 * widths[0]

        def level(inputs: int, width: int) -> nn.ModuleList:
            pairs = pairwise([inputs, *[width] * config.blocks])
            return nn.ModuleList(ResBlock(*pair, groups, time_width) for pair in pairs)

        self.time_mlp = time_mlp(self.base, time_width)
        self.enter = nn.ModuleList([nn.Conv2d(inputs, self.base, 3, padding=1)])
        self.enter.extend(nn.Conv2d(*pair, 3, stride=2, padding=1) for pair in pairwise(widths))
        self.down = nn.ModuleList(level(width, width) for width in widths)
        self.attention = SelfAttention(widths[-1], groups)
        self.up = nn.ModuleList(level(2 * width, width) for width in widths[::-1])
        self.rise = nn.ModuleList([nn.Identity(), *(Upsample(*p) for p in pairwise(widths[::-1]))])
        self.norm_out = nn.GroupNorm(groups, self.base)
        self.conv_out = zeroed(nn.Conv2d(self.base, outputs, 3, padding=1))
        start_as_identity(self)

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
    """A denoiser of images, which may read others stacked behind the noisy one.

    Neighbouring pixels are so alike that a schedule made for latents never hides a roof. A model
    trained on it finds every house in the noisy image, and ignores the plan. So the image is first
    made fainter, by `config.signal` (Chen, 2023).
    """

    def __init__(self, config: BaselineConfig, conditions: int) -> None:
        super().__init__(config)
        self.unet = PixelUNet(config, (3 + conditions) * self.area, 3 * self.area)

    def noised(self, image: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        return diffusion.add_noise(self.config.signal * image, t, noise)

    def mixture(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """How much of the image, and of the noise, a noised image holds."""
        signal, sigma = diffusion.signal_and_noise(t)
        return self.config.signal * signal, sigma

    def stacked(self, x: Tensor, t: Tensor, *conditions: Tensor) -> Tensor:
        """The network's input, in which `x` has about the same spread at every time."""
        signal, sigma = self.mixture(t)
        x = x / torch.hypot(SPREAD * signal, sigma)
        return self.joined(x, *conditions).to(self.unet.norm_out.weight.dtype)

    def denoised(self, x: Tensor, t: Tensor, *conditions: Tensor) -> Tensor:
        """The estimate of the clean image."""
        output = self.unfold(self.unet(self.stacked(x, t, *conditions), t)).float()
        signal, sigma = self.mixture(t)
        return output if self.config.prediction == "image" else (x - sigma * output) / signal

    def loss(self, image: Tensor, t: Tensor, noise: Tensor, *conditions: Tensor) -> Tensor:
        """With `eps`, Eq. 7: an error in ε is that in the image, times signal over noise."""
        signal, sigma = self.mixture(t)
        weight = (signal / sigma) ** 2
        if self.config.prediction == "image":  # the noisiest times, which lay a site out, count too
            weight = 1 + SPREAD**2 * weight
        error = self.denoised(self.noised(image, t, noise), t, *conditions) - image
        return (weight * error**2).mean()


class DDPM(PixelDiffusion):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config, conditions=config.input_channels)

    def generate(
        self, site: Tensor, plan: Tensor, noise: Tensor, how: Sampling, zone: Tensor | None = None
    ) -> Tensor:
        def guided(t: Tensor, x: Tensor, site: Tensor, plan: Tensor) -> Tensor:
            image = self.denoised(x, t, site, plan)
            if how.guidance == 1:
                return image
            return self.denoised(x, t, site, -torch.ones_like(plan)).lerp(image, how.guidance)

        def eps(x: Tensor, t: int) -> Tensor:
            time = torch.tensor([t], device=x.device)
            image = self.tiled(partial(guided, time), (x, site, plan), zone)
            signal, sigma = self.mixture(time)
            return (x - signal * image.clamp(-1, 1)) / sigma

        # Even at T, a whole tile shows its image's mean colour. Pure noise would stand for grey.
        start = self.noised(site, torch.tensor([diffusion.T - 1], device=site.device), noise)
        return how.run(eps, start) / self.config.signal


class DDPMTraining(Task):
    model: DDPM

    def forward(self, batch: Batch) -> Batch:
        plan = torch.where(batch["dropped"].view(-1, 1, 1, 1), -1, batch["plan"])
        loss = self.model.loss(batch["post"], batch["t"], batch["noise"], batch["site"], plan)
        return {"loss": loss}
