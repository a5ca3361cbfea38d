"""The discriminator of SPADE and VQGAN: it scores patches, beside the site and the plan."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.training.adversarial import mean_of

POWER_STEPS = 6

Layers = list[Tensor]  # what each layer gives; the last gives the scores


class SpectralConv(nn.Conv2d):
    """A convolution whose weight is divided by its largest singular value.

    torch's own keeps an estimate between calls, which would depend on how a batch is split.
    """

    def normalised(self) -> Tensor:
        matrix = self.weight.movedim(1, -1).flatten(1)
        with torch.autocast(matrix.device.type, enabled=False):
            v = matrix.detach().sum(0)
            for _ in range(POWER_STEPS):
                v = F.normalize(matrix.detach() @ v @ matrix.detach(), dim=0)
            return self.weight / (matrix @ v).norm()

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.normalised(), self.bias)


class PatchGAN(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widths = (inputs, width, 2 * width, 4 * width)
        self.convs = nn.ModuleList(SpectralConv(*pair, 4, 2, 1) for pair in pairwise(widths))
        self.convs.append(SpectralConv(4 * width, 4 * width, 3, padding=1))
        self.score = nn.Conv2d(4 * width, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Layers:
        layers = [F.leaky_relu(self.convs[0](x), 0.2)]
        for conv in self.convs[1:]:
            layers.append(F.leaky_relu(F.instance_norm(conv(layers[-1])), 0.2))
        return [*layers, self.score(layers[-1]).float()]


class Discriminator(nn.Module):
    """A PatchGAN for each scale. Each sees the image at half the size that the one before does."""

    def __init__(self, conditions: int, width: int, scales: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(PatchGAN(3 + conditions, width) for _ in range(scales))

    def forward(self, image: Tensor, site: Tensor, plan: Tensor) -> list[Layers]:
        x = torch.cat([image, site, plan], dim=1)
        return [net(F.avg_pool2d(x, 2**index)) for index, net in enumerate(self.scales)]


def hinge_loss(real: list[Layers], fake: list[Layers]) -> Tensor:
    """The discriminator's."""
    return mean_of([F.relu(1 - x[-1]) for x in real]) + mean_of([F.relu(1 + x[-1]) for x in fake])


def fooling_loss(fake: list[Layers]) -> Tensor:
    """The generator's."""
    return -mean_of([x[-1] for x in fake])
