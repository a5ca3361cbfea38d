"""Faster forms of the plain layers, which take their place and give the same results."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.common.devices import has_cpu_bf16, release_freed_memory
from updiff.inference import winograd
from updiff.layers import FeedForward, ResBlock, Upsample
from updiff.vae import Decoder

# After doubling, three taps read only two pixels. Each row adds up the taps that share one.
FOLD = ((0.0, 0, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0))
TINY_MAP = 64  # positions in a batch
PACKED_ROWS = 2048  # oneDNN picks a layout for a number of rows, and then serves any


class FoldedUpsample(nn.Module):
    """Doubling and a 3×3 convolution as one transposed 4×4 one: 4/9 of the arithmetic."""

    def __init__(self, plain: Upsample, dtype: torch.dtype) -> None:
        super().__init__()
        fold = torch.tensor(FOLD)
        weight = (plain.weight.float().flatten(2) @ torch.kron(fold, fold).T).unflatten(2, (4, 4))
        self.weight = nn.Parameter(weight.transpose(0, 1).to(dtype), requires_grad=False)
        self.bias = plain.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, self.bias, stride=2, padding=1)


class PackedLinear(nn.Module):
    """oneDNN rearranges a plain weight on every call. This does it once, as torch.compile would."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), PACKED_ROWS)
        self.bias = None if bias is None else bias.bfloat16()

    def forward(self, x: Tensor, then: str = "none") -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, then, [], "none")


class PackedConv(nn.Module):
    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.shape = (plain.padding, plain.stride, plain.dilation, plain.groups)
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(
            plain.weight.bfloat16(), *self.shape
        )
        self.bias = None if plain.bias is None else plain.bias.bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        return convolve(x, self.weight, self.bias, *self.shape, "none", [], "")


class PackedFeedForward(nn.Module):
    """Each half of the hidden layer is a product of its own, with the GELU inside the gate's."""

    def __init__(self, plain: FeedForward) -> None:
        super().__init__()
        self.value, self.gate = map(
            PackedLinear, plain.hidden.weight.chunk(2), plain.hidden.bias.chunk(2), strict=True
        )
        self.out = PackedLinear(plain.out.weight, plain.out.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.value(x).mul_(self.gate(x, then="gelu")))


def convolve_by_product(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """A 3×3 convolution, for training on a CPU. On a tiny map, oneDNN spends longer rearranging
    the weight, once in each direction, than one plain matrix product takes."""
    batch, _, height, width = x.shape
    if batch * height * width > TINY_MAP:
        return nn.Conv2d.forward(conv, x)
    padded = F.pad(x.movedim(1, -1), (0, 0, 1, 1, 1, 1))
    shifts = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    weight = conv.weight.movedim(1, -1).flatten(1)
    return F.linear(torch.cat(shifts, dim=-1), weight, conv.bias).movedim(-1, 1)


def for_cpu_training(model: nn.Module) -> None:
    for block in model.modules():
        if isinstance(block, ResBlock) and not block.conv1.weight.requires_grad:
            for conv in (block.conv1, block.conv2):
                conv.forward = partial(convolve_by_product, conv)  # type: ignore[method-assign]


def faster(module: nn.Module, dtype: torch.dtype, pack: bool) -> nn.Module:
    if isinstance(module, Upsample):
        return FoldedUpsample(module, dtype)
    if pack and isinstance(module, FeedForward):
        return PackedFeedForward(module)
    if pack and type(module) is nn.Linear:
        return PackedLinear(module.weight, module.bias)
    if pack and type(module) is nn.Conv2d and module.in_channels >= 64 and module.groups == 1:
        return PackedConv(module)
    for name, child in module.named_children():
        module.add_module(name, faster(child, dtype, pack))
    return module


def for_inference[M: nn.Module](model: M, device: torch.device, dtype: torch.dtype) -> M:
    """Convert a frozen model in place. It can then no longer be trained or saved."""
    faster(model, dtype, pack=device.type == "cpu" and dtype == torch.bfloat16 and has_cpu_bf16())
    winograd.speed_up(model)
    for decoder in (module for module in model.modules() if isinstance(module, Decoder)):
        *_, half, full = ([*level.children()] for level in decoder.levels)
        for block in (half[-1], *full):  # whose activations are the largest of all
            block.register_forward_pre_hook(lambda *_: release_freed_memory())
    return model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
