"""Stable Diffusion's KL autoencoder: images in [-1, 1] to latents of an eighth the size."""

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from updiff.config import LATENT_CHANNELS, VAEConfig
from updiff.layers import Attention, ResBlock, Upsample

SCALE = 0.18215  # brings latents to about unit variance
MOMENTS = 2 * LATENT_CHANNELS  # a mean and a log-variance for each


class SelfAttention(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(groups, width, eps=1e-6)
        self.attention = Attention(width, heads=1, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.attention(rearrange(self.norm(x), "b c h w -> b (h w) c"))
        return x + rearrange(tokens, "b (h w) c -> b c h w", h=x.shape[2])


class Downsample(nn.Conv2d):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, (0, 1, 0, 1)))


def middle(width: int, groups: int) -> nn.Sequential:
    before, after = (ResBlock(width, width, groups) for _ in range(2))
    return nn.Sequential(before, SelfAttention(width, groups), after)


def levels(widths: tuple[int, ...], blocks: int, groups: int, up: bool) -> nn.Sequential:
    """Residual blocks at each width, with a change of size between two levels."""
    stack, inputs = nn.Sequential(), widths[0]
    for index, width in enumerate(widths):
        level = nn.Sequential()
        for _ in range(blocks):
            level.append(ResBlock(inputs, width, groups))
            inputs = width
        if index < len(widths) - 1:
            level.add_module("resize", Upsample(width, width) if up else Downsample(width))
        stack.append(level)
    return stack


class Encoder(nn.Sequential):
    def __init__(self, config: VAEConfig, inputs: int = 3, moments: int = MOMENTS) -> None:
        super().__init__()
        widths, groups = config.widths, config.groups
        self.conv_in = nn.Conv2d(inputs, widths[0], 3, padding=1)
        self.levels = levels(widths, config.blocks, groups, up=False)
        self.middle = middle(widths[-1], groups)
        self.norm_out = nn.GroupNorm(groups, widths[-1], eps=1e-6)
        self.activation = nn.SiLU()
        self.conv_out = nn.Conv2d(widths[-1], moments, 3, padding=1)
        self.mix = nn.Conv2d(moments, moments, 1)


class Decoder(nn.Sequential):
    def __init__(self, config: VAEConfig, inputs: int = LATENT_CHANNELS, outputs: int = 3) -> None:
        super().__init__()
        widths, groups = config.widths[::-1], config.groups
        self.mix = nn.Conv2d(inputs, inputs, 1)
        self.conv_in = nn.Conv2d(inputs, widths[0], 3, padding=1)
        self.middle = middle(widths[0], groups)
        self.levels = levels(widths, config.blocks + 1, groups, up=True)
        self.norm_out = nn.GroupNorm(groups, widths[-1], eps=1e-6)
        self.activation = nn.SiLU()
        self.conv_out = nn.Conv2d(widths[-1], outputs, 3, padding=1)


def sample_posterior(moments: Tensor, noise: Tensor) -> Tensor:
    """A scaled latent z₀, from the encoder's mean and log-variance."""
    mean, log_variance = moments.float().chunk(2, dim=1)
    return SCALE * (mean + (log_variance.clamp(-30, 20) / 2).exp() * noise)


class Autoencoder(nn.Module):
    def __init__(self, config: VAEConfig) -> None:
        super().__init__()
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)

    def encode(self, image: Tensor, noise: Tensor) -> Tensor:
        return sample_posterior(self.encoder(image), noise)

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z / SCALE)
