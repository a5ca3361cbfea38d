"""What UP-Diff adds to Stable Diffusion: a layout encoder (Eqs. 1, 2) and a gate (Eq. 4)."""

from typing import NamedTuple

import torch
from einops import rearrange
from timm.models.convnext import ConvNeXt
from torch import Tensor, nn

from updiff.config import LAYOUT_STRIDE, Config
from updiff.layers import Attention, FeedForward, KeysValues

LAMBDA = 1.0


class Layout(NamedTuple):
    """The three paths by which the site and the plan reach the UNet."""

    map: Tensor  # l: (batch, width, px/64, px/64)
    tokens: Tensor  # l*: (batch, (px/64)², width)
    hint: Tensor  # (batch, channels, px/8, px/8); in the authors' code, not in their paper


class LayoutEncoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        sizes, tile = config.layout, config.tile
        width, hidden = sizes.widths[-1], sizes.mlp_width
        self.to_rgb = nn.Conv2d(config.input_channels, 3, 3, padding=1)
        self.convnext = ConvNeXt(depths=sizes.depths, dims=sizes.widths)
        del self.convnext.head  # with it goes the final norm
        self.position = nn.Parameter(0.02 * torch.randn(1, (tile // LAYOUT_STRIDE) ** 2, width))
        self.null_token = nn.Parameter(torch.zeros(width))
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, width),
        )
        first, second = sizes.hint_widths
        self.hint = nn.Sequential(
            nn.Conv2d(config.input_channels, first, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(first, second, 4, stride=2, padding=1),
        )

    def forward(self, site: Tensor, plan: Tensor, dropped: Tensor) -> Layout:
        """Images are in [-1, 1]. Where `dropped`, the result is the unconditional branch."""
        x = torch.cat([site, plan], dim=1)[:, :, ::2, ::2]
        seen = torch.where(dropped.view(-1, 1, 1, 1), 0, x)
        features = self.convnext.forward_features(self.to_rgb(seen))  # Eq. 1
        tokens = rearrange(features, "b c h w -> b (h w) c")
        tokens = torch.where(dropped.view(-1, 1, 1), self.null_token, tokens)
        return Layout(features, self.mlp(tokens + self.position), self.hint(x))  # Eq. 2


class GatedCrossAttention(nn.Module):
    """Eq. 4, then a feed-forward layer behind a gate of its own. Both gates start closed."""

    def __init__(self, width: int, heads: int, layout_width: int, expansion: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, layout_width)
        self.gate = nn.Parameter(torch.zeros(()))  # γ
        self.feed_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, expansion)
        self.feed_gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, layout: KeysValues) -> Tensor:
        x = x + LAMBDA * self.gate.tanh() * self.attention(self.norm(x), layout)
        return x + LAMBDA * self.feed_gate.tanh() * self.feed_forward(self.feed_norm(x))
