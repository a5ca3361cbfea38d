"""Random numbers for a whole batch at once, on its device.

They are hashes, not draws from a generator, so an example depends only on the seed and its number.
"""

import math
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor

ODD = (-0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)  # SplitMix64's, with a sign
THROWS = 96  # single numbers are made together; this is more than any batch asks for


def scrambled(x: Tensor) -> Tensor:
    for factor, shift in zip(ODD, (30, 27, 31), strict=True):
        x = x * factor
        x ^= x >> shift
    return x


class Dice:
    def __init__(self, seed: int, numbers: Sequence[int] | Tensor, device: torch.device) -> None:
        self.numbers, self.device = torch.as_tensor(numbers, device=device), device
        self.keys = scrambled(scrambled(self.numbers + 1) + seed % 2**62)
        self.fields = count(0, 2**32)
        self.throws = iter(self.field(THROWS).T[..., None, None, None])

    def field(self, *shape: int) -> Tensor:
        """Uniform numbers strictly between 0 and 1, (batch, *shape)."""
        places = torch.arange(math.prod(shape), device=self.device).view(shape) + next(self.fields)
        bits = scrambled(self.keys.view(-1, *[1] * len(shape)) + places) & (2**23 - 1)
        return (bits + 0.5) / 2**23

    def normal(self, *shape: int) -> Tensor:
        return 2**0.5 * torch.erfinv(2 * self.field(*shape) - 1)

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        """One number an example, shaped to scale a batch of images."""
        return low + (high - low) * next(self.throws)

    def chance(self, probability: float) -> Tensor:
        return next(self.throws) < probability
