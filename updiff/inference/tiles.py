"""Working on an image of any size through overlapping squares."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from updiff.common.pixels import Box, spans


def around(wanted: Tensor, least: int) -> Box:
    """The least box that holds the true part of `wanted` and has sides of `least` or more."""

    def span(line: Tensor) -> slice:
        first, last = line.nonzero()[[0, -1], 0].tolist()
        side = max(last + 1 - first, least)
        start = max(0, min((first + last + 1 - side) // 2, len(line) - side))
        return slice(start, start + side)

    return span(wanted.any(dim=1)), span(wanted.any(dim=0))


def cover(wanted: Tensor, tile: int, overlap: int) -> list[Box]:
    """Overlapping boxes over the true part of `wanted`, (height, width)."""
    rows, columns = (spans(side, tile, overlap) for side in wanted.shape)
    return [(r, c) for r in rows for c in columns if wanted[r, c].any()]


def snug_cover(wanted: Tensor, most: int, overlap: int) -> list[Box]:
    """As `cover`, for a network that takes any size: the boxes are no larger than they must be."""

    def snug(side: int) -> list[slice]:
        count = len(spans(side, most, overlap))
        return spans(side, math.ceil((side - overlap) / count) + overlap, overlap)

    rows, columns = map(snug, wanted.shape)
    return [(r, c) for r in rows for c in columns if wanted[r, c].any()]


def scaled(box: Box, factor: int) -> Box:
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in box)
    return rows, columns


def cut(image: Tensor, boxes: Iterable[Box], factor: int = 1) -> Tensor:
    """A batch of the boxes of one image, which is `factor` times the size of their grid."""
    return torch.cat([image[..., *scaled(box, factor)] for box in boxes])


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
