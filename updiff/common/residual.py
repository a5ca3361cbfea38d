"""The block that the light networks are made of."""

import torch.nn.functional as F
from torch import Tensor, nn

from updiff.layers import zeroed


def conv(inputs: int, width: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, width, 3, padding=1)


class Residual(nn.Module):
    """No normalisation: a pixel depends only on its neighbourhood, so tiles agree."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(width, width), zeroed(conv(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(F.silu(self.conv1(F.silu(x))))
