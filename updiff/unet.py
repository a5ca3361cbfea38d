"""UP-UNet: Stable Diffusion's UNet, with the layout let into each of its transformers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from updiff.config import LATENT_CHANNELS, UNetConfig
from updiff.layers import Attention, FeedForward, KeysValues, ResBlock, Upsample, repeat_to, zeroed
from updiff.layout import GatedCrossAttention, Layout


class Sources(NamedTuple):
    """What one transformer reads beside the latent. None of it depends on the time."""

    map: Tensor
    layout: KeysValues
    text: KeysValues | None


class Condition(NamedTuple):
    hint: Tensor
    sources: dict[nn.Module, Sources]


def time_features(t: Tensor, width: int) -> Tensor:
    half = width // 2
    angles = t[:, None] * 10_000 ** -(torch.arange(half, device=t.device) / half)
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def time_mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())


class Transformer(nn.Module):
    def __init__(self, width: int, config: UNetConfig, layout_width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(config.groups, width, eps=1e-6)
        self.proj_in = nn.Linear(width, width)
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width, config.heads)
        self.gated = GatedCrossAttention(width, config.heads, layout_width, config.expansion)
        if config.text_width:
            self.text_norm = nn.LayerNorm(width)
            self.text_attention = Attention(width, config.heads, config.text_width)
        self.feed_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, config.expansion)
        self.layout_proj = zeroed(nn.Conv2d(layout_width, width, 1))
        self.proj_out = nn.Linear(width, width)

    def sources(self, layout: Layout, text: Tensor | None) -> Sources:
        return Sources(
            self.layout_proj(layout.map),  # a 1×1 convolution commutes with the nearest resize
            self.gated.attention.keys_values(layout.tokens),
            None if text is None else self.text_attention.keys_values(text),
        )

    def forward(self, image: Tensor, sources: Sources) -> Tensor:
        size, batch = image.shape[2:], len(sources.map)
        x = self.proj_in(rearrange(self.norm(image), "b c h w -> b (h w) c"))
        x = x + self.self_attention(self.self_norm(x))
        x = self.gated(repeat_to(x, batch), sources.layout)  # Eq. 4
        if sources.text is not None:
            x = x + self.text_attention(self.text_norm(x), sources.text)
        x = x + self.feed_forward(self.feed_norm(x))
        x = x + rearrange(F.interpolate(sources.map, size), "b c h w -> b (h w) c")  # l, of Eq. 1
        x = rearrange(self.proj_out(x), "b (h w) c -> b c h w", h=size[0])
        return x + repeat_to(image, batch)


class Block(nn.Module):
    """A residual block; then, on some levels, a transformer; last on an up level, a doubling."""

    def __init__(self, res: ResBlock, transformer: Transformer | None) -> None:
        super().__init__()
        self.res = res
        self.transformer = transformer
        self.upsample: nn.Module = nn.Identity()

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        x = self.res(x, time)
        if self.transformer is not None:
            x = self.transformer(x, condition.sources[self.transformer])
        return self.upsample(x)


class UNet(nn.Module):
    def __init__(self, config: UNetConfig, layout_width: int, hint_channels: int) -> None:
        super().__init__()
        self.base = base = config.widths[0]
        time_width = 4 * base

        def block(inputs: int, width: int, attends: bool) -> Block:
            transformer = Transformer(width, config, layout_width) if attends else None
            return Block(ResBlock(inputs, width, config.groups, time_width), transformer)

        self.time_mlp = time_mlp(base, time_width)
        self.conv_in = nn.Conv2d(LATENT_CHANNELS + hint_channels, base, 3, padding=1)

        self.down, skips = nn.ModuleList(), [base]
        for level, width in enumerate(config.widths):
            for _ in range(config.blocks):
                self.down.append(block(skips[-1], width, level in config.attention_levels))
                skips.append(width)
            if level < len(config.widths) - 1:
                self.down.append(nn.Conv2d(width, width, 3, stride=2, padding=1))
                skips.append(width)

        inputs = skips[-1]
        self.middle = nn.ModuleList([block(inputs, inputs, True), block(inputs, inputs, False)])

        self.up = nn.ModuleList()
        for level, width in reversed(list(enumerate(config.widths))):
            for _ in range(config.blocks + 1):
                self.up.append(block(inputs + skips.pop(), width, level in config.attention_levels))
                inputs = width
            if level > 0:
                self.up[-1].upsample = Upsample(width, width)

        self.norm_out = nn.GroupNorm(config.groups, base)
        self.conv_out = nn.Conv2d(base, LATENT_CHANNELS, 3, padding=1)

    def condition(self, layout: Layout, text: Tensor | None) -> Condition:
        """All the work that is the same at every step of sampling."""
        transformers = (m for m in self.modules() if isinstance(m, Transformer))
        return Condition(layout.hint, {m: m.sources(layout, text) for m in transformers})

    def forward(self, z: Tensor, t: Tensor, condition: Condition) -> Tensor:
        """z is (batch, 4, h, w); t holds a time for each latent, or one for all."""
        hint = condition.hint
        time = self.time_mlp(time_features(t, self.base).to(hint.dtype))
        x = self.conv_in(torch.cat([repeat_to(z, len(hint)).to(hint.dtype), hint], dim=1))
        skips = [x]
        for layer in self.down:
            x = layer(x, time, condition) if isinstance(layer, Block) else layer(x)
            skips.append(x)
        for layer in self.middle:
            x = layer(x, time, condition)
        for layer in self.up:
            x = layer(torch.cat([x, repeat_to(skips.pop(), len(x))], dim=1), time, condition)
        return self.conv_out(F.silu(self.norm_out(x)))
