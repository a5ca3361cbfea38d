"""Frozen 3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), for fp32 on a CPU.

It takes a quarter of the multiplications, and oneDNN has no such kernel. Results differ by about
1e-5.
"""

from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Polynomials are multiplied at 0, ±1, ±2 and infinity. These go there, and back, along one axis.
PIXELS = (
    (4.0, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
TAPS = ((6.0, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))  # over 24
BACK = ((1.0, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
PIXELS_2D, TAPS_2D, BACK_2D = (torch.kron(*[torch.tensor(x)] * 2) for x in (PIXELS, TAPS, BACK))
PATCHES = 256  # at a time, so that they stay in the cache
NARROWEST = 64  # channels; with fewer, the transforms cost what is saved
FEWEST = 512  # positions; likewise


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # Made anew at each call, since it is four times the size: (36, inputs, outputs).
    weight = (
        (TAPS_2D / 24**2 @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2]).mT
    )
    batch, _, height, width = x.shape
    padded = F.pad(x.movedim(1, -1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    patches = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    down, across = patches.shape[3:5]
    out = x.new_empty(batch, down, 4, across, 4, weight.shape[-1])
    rows, images = max(1, PATCHES // across), max(1, PATCHES // (down * across))
    for first, top in product(range(0, batch, images), range(0, down, rows)):
        part = slice(first, first + images), slice(top, top + rows)
        some = patches[:, :, *part]
        products = (PIXELS_2D @ some.reshape(36, -1)).view(36, -1, some.shape[-1]) @ weight
        blocks = (BACK_2D @ products.flatten(1)).view(4, 4, *some.shape[2:5], -1)
        torch.add(blocks.permute(2, 3, 0, 4, 1, 5), 0 if bias is None else bias, out=out[part])
    return out.view(batch, 4 * down, 4 * across, -1)[:, :height, :width].movedim(-1, 1)


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return convolve(x, weight, bias).detach()  # a ReLU may change it in place

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return convolve(grads[0], ctx.weight.transpose(0, 1).flip(2, 3), None), None, None


def where_it_pays(layer: nn.Conv2d, x: Tensor) -> Tensor:
    is_fp32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_fp32 and x[:, 0].numel() >= FEWEST and x.shape[-1] > 8:
        return Convolution.apply(x, layer.weight, layer.bias)
    return nn.Conv2d.forward(layer, x)


def speed_up[M: nn.Module](network: M) -> M:
    """Of a network that does not learn. Gradients still reach its input."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and min(layer.weight.shape[:2]) >= NARROWEST:
            form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1):
                layer.forward = partial(where_it_pays, layer)  # type: ignore[method-assign]
    return network
