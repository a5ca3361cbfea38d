"""U-Net (Ronneberger et al., 2015) and UNet++ (Zhou et al., 2018), as translators of images."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.baselines.base import Baseline, BaselineConfig
from updiff.training.data import Batch
from updiff.training.task import Task


def double_conv(inputs: int, width: int) -> nn.Sequential:
    first, second = nn.Conv2d(inputs, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
    for conv in (first, second):
        nn.init.kaiming_normal_(conv.weight)  # there is no normalisation to keep the scale
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class Node(nn.Module):
    """Doubles what comes from below, and joins it with the skips of its own level."""

    is_block = True  # to --checkpointing

    def __init__(self, below: int, width: int, skips: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(below, width, 2, stride=2)
        self.convs = double_conv((skips + 1) * width, width)

    def forward(self, below: Tensor, *skips: Tensor) -> Tensor:
        return self.convs(torch.cat([*skips, self.up(below)], dim=1))


class Contracting(Baseline):
    """The half that both networks have."""

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        widths = pairwise((config.input_channels * self.area, *config.widths))
        self.down = nn.ModuleList(double_conv(*pair) for pair in widths)

    def levels(self, site: Tensor, plan: Tensor) -> list[Tensor]:
        levels = [self.down[0](self.joined(site, plan))]
        for convs in self.down[1:]:
            levels.append(convs(F.max_pool2d(levels[-1], 2)))
        return levels


class UNet(Contracting):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        self.up = nn.ModuleList(Node(*pair, skips=1) for pair in pairwise(config.widths[::-1]))
        self.out = nn.Conv2d(config.widths[0], 3 * self.area, 1)

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        *skips, x = self.levels(site, plan)
        for node in self.up:
            x = node(x, skips.pop())
        return self.unfold(self.out(x))


class NestedUNet(Contracting):
    """Node (i, j), on level i, reads node (i+1, j-1) and every earlier node of its own level."""

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        widths, depth = config.widths, len(config.widths)
        self.nodes = nn.ModuleDict(
            {
                f"{i}_{j}": Node(widths[i + 1], widths[i], skips=j)
                for j in range(1, depth)
                for i in range(depth - j)
            }
        )
        self.outs = nn.ModuleList(nn.Conv2d(widths[0], 3 * self.area, 1) for _ in widths[1:])

    def images(self, site: Tensor, plan: Tensor) -> list[Tensor]:
        """One from each of the nested U-Nets, the shallowest first."""
        grid = [[x] for x in self.levels(site, plan)]
        for j in range(1, len(grid)):
            for i in range(len(grid) - j):
                grid[i].append(self.nodes[f"{i}_{j}"](grid[i + 1][j - 1], *grid[i]))
        return [self.unfold(out(x)) for out, x in zip(self.outs, grid[0][1:], strict=True)]

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        return self.images(site, plan)[-1]


class DeepSupervision(Task):
    model: NestedUNet

    def forward(self, batch: Batch) -> Batch:
        images = self.model.images(batch["site"], batch["plan"])
        errors = torch.stack([F.l1_loss(image.float(), batch["post"]) for image in images])
        return {"loss": errors.mean(), "deepest": errors[-1]}
