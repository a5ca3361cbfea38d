"""Working on an image of any size through overlapping squares."""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor

Box = tuple[slice, slice]

REACH = 80  # pixels round a plan that drives, gardens and streets may take
FADE = 24  # the last of them, over which the new fades into the old


def spans(length: int, tile: int, overlap: int) -> list[slice]:
    """The fewest evenly spread spans that cover `length` and share at least `overlap`."""
    if length <= tile:
        return [slice(0, length)]
    count = math.ceil((length - overlap) / (tile - overlap))
    starts = (index * (length - tile) // (count - 1) for index in range(count))
    return [slice(start, start + tile) for start in starts]


def cover(wanted: Tensor, tile: int, overlap: int) -> list[Box]:
    """Overlapping boxes over the true part of `wanted`, (height, width)."""
    rows, columns = (spans(side, tile, overlap) for side in wanted.shape)
    return [(r, c) for r in rows for c in columns if wanted[r, c].any()]


def scaled(box: Box, factor: int) -> Box:
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in box)
    return rows, columns


def cut(image: Tensor, boxes: Iterable[Box], factor: int = 1) -> Tensor:
    """A batch of the boxes of one image, which is `factor` times the size of their grid."""
    return torch.cat([image[(..., *scaled(box, factor))] for box in boxes])


def blend(tiles: Iterable[Tensor], boxes: list[Box], like: Tensor, factor: int = 1) -> Tensor:
    """The inverse of `cut`. A tile counts for less towards its edge, so no seam shows."""
    total = torch.zeros_like(like, dtype=torch.float32)
    weights = torch.zeros_like(total[:, :1])
    weight = None
    for tile, box in zip(tiles, boxes, strict=True):
        if weight is None:
            ramps = (torch.arange(0.5, side, device=like.device) for side in tile.shape[-2:])
            down, across = (torch.minimum(ramp, ramp.flip(0)) ** 2 for ramp in ramps)
            weight = down[:, None] * across
        place = (..., *scaled(box, factor))
        total[place].addcmul_(tile, weight)
        weights[place].add_(weight)
    return total.div_(weights.clamp_(min=1e-6))


def distance(plan: Tensor) -> Tensor:
    """Pixels to the nearest true one of `plan`, (1, 1, height, width), to within about four."""
    coarse = F.max_pool2d(plan.float(), 4, ceil_mode=True)[0, 0].cpu().numpy() > 0
    far = distance_transform_edt(~coarse) if coarse.any() else np.full(coarse.shape, 1e4)
    fine = F.interpolate(torch.tensor(4 * far)[None, None].float(), scale_factor=4, mode="bilinear")
    return fine[..., : plan.shape[2], : plan.shape[3]].to(plan.device)


def surroundings(plan: Tensor) -> Tensor:
    """1 on and near the plan, falling to 0 at REACH."""
    return distance(plan).sub_(REACH).div_(-FADE).clamp_(0, 1)
