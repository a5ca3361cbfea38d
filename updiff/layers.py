"""Attention (Eq. 3) and the blocks that the UNet and the autoencoder share."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

KeysValues = tuple[Tensor, Tensor]

SCORES = 2**21  # in one block of attention: few enough to stay in a CPU's cache


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Eq. 3, on (..., tokens, width)."""
    return torch.softmax((q / q.shape[-1] ** 0.5) @ k.mT, dim=-1) @ v


def fast_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """PyTorch's fused kernel, except in bf16 on a CPU, where Eq. 3 by blocks is twice as fast."""
    if causal or not (q.is_cpu and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)
    rows = max(1, SCORES // k.shape[2])
    groups = (x.flatten(0, 1).contiguous().split(max(1, rows // q.shape[2])) for x in (q, k, v))
    blocks = [
        attention(block, keys, values).flatten(0, 1)
        for queries, keys, values in zip(*groups, strict=True)
        for block in queries.split(rows, dim=1)
    ]
    return torch.cat(blocks).unflatten(0, q.shape[:3])


def repeat_to(x: Tensor, batch: int) -> Tensor:
    """Both sides of guidance share one `x` until the first layer that tells them apart."""
    return x if len(x) == batch else torch.cat([x] * (batch // len(x)))


class Attention(nn.Module):
    """Multi-head attention of `x` to itself, or to keys and values made beforehand."""

    def __init__(self, width: int, heads: int, source_width: int = 0, bias: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(source_width or width, width, bias)
        self.value = nn.Linear(source_width or width, width, bias)
        self.out = nn.Linear(width, width)

    def split(self, x: Tensor) -> Tensor:
        return rearrange(x, "b n (h d) -> b h n d", h=self.heads)

    def keys_values(self, source: Tensor) -> KeysValues:
        return self.split(self.key(source)), self.split(self.value(source))

    def forward(self, x: Tensor, source: KeysValues | None = None, causal: bool = False) -> Tensor:
        k, v = source or self.keys_values(x)
        attended = fast_attention(self.split(self.query(x)), k, v, causal)
        return self.out(rearrange(attended, "b h n d -> b n (h d)"))


class FeedForward(nn.Module):
    """GEGLU: half of the hidden units gate the other half."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, 2 * expansion * width)
        self.out = nn.Linear(expansion * width, width)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.hidden(x).chunk(2, dim=-1)
        return self.out(value * F.gelu(gate))


class ResBlock(nn.Module):
    """Two convolutions beside a skip. In the UNet, the time is added between them."""

    def __init__(self, inputs: int, width: int, groups: int, time_width: int = 0) -> None:
        super().__init__()
        eps = 1e-5 if time_width else 1e-6  # Stable Diffusion's UNet and autoencoder differ here
        self.norm1 = nn.GroupNorm(groups, inputs, eps)
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1)
        self.time = nn.Linear(time_width, width) if time_width else None
        self.norm2 = nn.GroupNorm(groups, width, eps)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.skip = nn.Conv2d(inputs, width, 1) if inputs != width else nn.Identity()

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x), inplace=True))
        if self.time is not None:
            h += self.time(time)[:, :, None, None]
        h = self.conv2(F.silu(self.norm2(h), inplace=True))
        return h.add_(self.skip(x))


class Upsample(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.interpolate(x, scale_factor=2))


def zeroed(module: nn.Module) -> nn.Module:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def start_as_identity(model: nn.Module) -> None:
    """Each residual block then passes its input on, which speeds up learning from scratch."""
    for module in model.modules():
        if isinstance(module, ResBlock):
            zeroed(module.conv2)
