"""What the baselines share: their config, their way over a large site, and the simplest loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.config import Settings
from updiff.inference.tiles import blend, cover, cut
from updiff.samplers import Sampling
from updiff.training.data import Batch
from updiff.training.task import Task

BATCH_PIXELS = 256 * 256  # tiles go through a network together up to about this area


@dataclass(frozen=True, kw_only=True)
class BaselineConfig(Settings):
    widths: tuple[int, ...]  # of each level, from the finest
    blocks: int = 1  # residual blocks on a level
    groups: int = 8
    patch: int = 1  # the finest level has one position for this many pixels, on a side
    hidden: int = 0  # the width of SPADE's modulation, or of DDPM-CD's head
    codes: int = 0
    signal: float = 1.0  # an image is scaled by this before noise is added to it
    prediction: Literal["eps", "image"] = "eps"  # what a diffusion model's network gives
    noise: ClassVar = (3, 1)


class Baseline(nn.Module):
    """From the site, the plan and noise, which most ignore, to the site afterwards."""

    def __init__(self, config: BaselineConfig) -> None:
        super().__init__()
        self.config = config
        self.fold, self.unfold = nn.PixelUnshuffle(config.patch), nn.PixelShuffle(config.patch)
        self.area = config.patch**2

    def joined(self, *images: Tensor) -> Tensor:
        """Images stacked as channels, at the size of the finest level."""
        x = self.fold(torch.cat(images, dim=1))
        return x.contiguous(memory_format=torch.channels_last)

    def tiled(
        self,
        function: Callable[..., Tensor],
        images: tuple[Tensor, ...],
        zone: Tensor | None,
        progress: Callable[[float], object] = lambda fraction: None,
    ) -> Tensor:
        """`function` of the images' overlapping tiles, where `zone` > 0, blended into one."""
        tile = self.config.tile
        zone = torch.ones_like(images[0]) if zone is None else zone
        boxes = cover(zone[0, 0] > 0, tile, overlap=tile // 4)
        size = max(1, BATCH_PIXELS // tile**2)

        def made() -> Iterator[Tensor]:
            for start in range(0, len(boxes), size):
                progress(start / len(boxes))
                yield from function(*(cut(image, boxes[start : start + size]) for image in images))

        return blend(made(), boxes, like=images[0])

    def generate(
        self, site: Tensor, plan: Tensor, noise: Tensor, how: Sampling, zone: Tensor | None = None
    ) -> Tensor:
        """As `inference.tiled.generate`. With no `zone`, all of the site is made."""
        return self.tiled(self, (site, plan, noise), zone, how.progress)


@torch.no_grad()
def same_for_each_pixel(conv: nn.Conv2d, area: int) -> None:
    """Start a last layer so that it fills each patch evenly. A grid in it is slow to unlearn."""
    for parameter in conv.parameters():
        parameter.copy_(parameter[::area].repeat_interleave(area, dim=0))


class Regression(Task):
    """The mean absolute error of the pixels."""

    def forward(self, batch: Batch) -> Batch:
        image = self.model(batch["site"], batch["plan"], batch["noise"])
        return {"loss": F.l1_loss(image.float(), batch["post"])}
