"""Images and masks as arrays, (height, width, ...), and their way to tensors and back."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from updiff.config import Settings
from updiff.errors import InputError

Box = tuple[slice, slice]  # rows and columns


def spans(length: int, tile: int, overlap: int) -> list[slice]:
    """The fewest evenly spread spans that cover `length` and share at least `overlap`."""
    if length <= tile:
        return [slice(0, length)]
    count = math.ceil((length - overlap) / (tile - overlap))
    starts = (index * (length - tile) // (count - 1) for index in range(count))
    return [slice(start, start + tile) for start in starts]


def resize(pixels: np.ndarray, shape: Sequence[int], how: str = "bicubic") -> np.ndarray:
    if pixels.dtype == bool:
        return resize(pixels * np.uint8(255), shape, how) > 127
    size = (shape[1], shape[0])
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling[how.upper()]))


def pad(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Mirror the bottom and right edges outwards, to at least `shape`."""
    grow = [(0, max(0, least - side)) for least, side in zip(shape, pixels.shape[:2], strict=True)]
    return np.pad(pixels, [*grow, (0, 0)][: pixels.ndim], "symmetric")


def as_trained(pixels: np.ndarray, config: Settings) -> np.ndarray:
    """A raw scene shrunk to one tile as the authors do, if that is how the model learnt."""
    raw = config.is_raw_scene(pixels.shape)
    return resize(pixels, (config.tile, config.tile), "nearest") if raw else pixels


def to_tensor(pixels: np.ndarray) -> Tensor:
    """A photograph or a mask as (1, channels, height, width) in [-1, 1]."""
    values = torch.from_numpy(np.atleast_3d(pixels).astype(np.float32))[None].permute(0, 3, 1, 2)
    return values.div_(0.5 if pixels.dtype == bool else 127.5).sub_(1)


def to_pixels(image: Tensor) -> np.ndarray:
    """The inverse, for one image of three channels."""
    if not image.isfinite().all():
        raise InputError(
            "the model gave values that are not finite: its weights are damaged, or it overflowed "
            "(try --precision fp32, or less guidance)"
        )
    values = image[0].float().add(1).mul_(127.5).clamp_(0, 255).round_().byte()
    return values.permute(1, 2, 0).contiguous().cpu().numpy()
