"""What a model that inpaints is shown of a site and a plan. Training and sampling share it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from updiff.config import KINDS

FEATHER = 7  # pixels; the new fades into the old over half of this, inside the region
GRAIN = 0.15
CELL = 32  # pixels that share one colour of the ground, before smoothing
REGION = len(KINDS)  # the plan's channel after those of the kinds


def blurred(x: Tensor, side: int) -> Tensor:
    """The mean of a square round each pixel, with the edge repeated outwards."""
    x = F.pad(x.float(), (side // 2 + 1, side // 2) * 2, "replicate")
    for dim in (2, 3):
        sums, length = x.cumsum(dim), x.shape[dim] - side
        x = sums.narrow(dim, side, length) - sums.narrow(dim, 0, length)
    return x / side**2


def plan_tensor(kinds: Tensor, region: Tensor, roof: Tensor, asked: Tensor) -> Tensor:
    """The model's plan, from masks and colours: the kinds, the region, and each roof's colour
    with whether one is asked for."""
    return torch.cat([2.0 * kinds - 1, 2.0 * region - 1, roof * asked, 2.0 * asked - 1], dim=1)


def without_drawing(plan: Tensor) -> Tensor:
    """The same region with nothing planned in it: guidance's negative side."""
    kinds, region, roof, asked = plan.split([REGION, 1, 3, 1], dim=1)
    return torch.cat([0 * kinds - 1, region, 0 * roof, 0 * asked - 1], dim=1)


def feathered(plan: Tensor, side: int = FEATHER) -> Tensor:
    """How much of each pixel is new: all of a planned one, and none outside the region."""
    planned, region = plan[:, :REGION].amax(dim=1, keepdim=True) > 0, plan[:, REGION, None] > 0
    return torch.maximum(2 * blurred(region, side) - 1, planned.float()) * region


def ground(image: Tensor, is_open: Tensor) -> Tensor:
    """The colour of the open land round each pixel; where there is none, of whatever there is."""
    weight = is_open + 0.02
    cells = (F.avg_pool2d(x, CELL, ceil_mode=True) for x in (image * weight, weight))
    sums, weights = (F.avg_pool2d(F.pad(x, (3,) * 4), 7, stride=1) for x in cells)
    colour = F.interpolate(sums / weights, scale_factor=CELL, mode="bilinear")
    return colour[..., : image.shape[2], : image.shape[3]]


def hidden(image: Tensor, region: Tensor, colour: Tensor, grain: Tensor) -> Tensor:
    """The site with its region painted out, so that nothing there can leave a ghost.

    The paint's colour tells the season to a tile that sees no land. Its grain, which is standard
    normal noise, gives the decoder something to make grass and leaves from.
    """
    return torch.where(region, colour + GRAIN * grain, image)
