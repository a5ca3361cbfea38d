"""Finding what stands on a window of a site, so that a model leaves it alone."""

import numpy as np
import torch
from torch import Tensor

from updiff.common.pixels import to_tensor
from updiff.common.plan import Plan
from updiff.config import KINDS
from updiff.inference.cover import OPEN, CoverNet
from updiff.inference.inpainting import feathered, ground, hidden, opacity, plan_tensor
from updiff.inference.noise import noise_field
from updiff.inference.region import REACH, free_land


def inputs(
    photo: np.ndarray, plan: Plan, net: CoverNet, seed: int, corner: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """The site with its free land hidden, the model's plan, and how new each pixel is to be."""
    cover, image = net.label(photo), to_tensor(photo)
    region = free_land(plan, cover) if plan.built else plan.blank
    region_, is_open = (torch.from_numpy(mask)[None, None] for mask in (region, cover == OPEN))
    kinds = plan.to_tensor(KINDS) > 0
    roof = to_tensor(np.zeros((1, 1, 4), np.uint8) if plan.roof is None else plan.roof)
    drawn = plan_tensor(kinds, region_, roof[:, :3], kinds[:, :1] & (roof[:, 3:] > 0))
    rows, columns = (range(at, at + side) for at, side in zip(corner, cover.shape, strict=True))
    grain = noise_field(seed + 2**63, rows, columns, channels=1)  # not the latent's own noise
    return hidden(image, region_, ground(image, is_open), grain), drawn, feathered(drawn)


def spared(photo: np.ndarray, plan: Plan, net: CoverNet) -> np.ndarray:
    """How new each pixel may be, for a model that cannot be told. It lays its own streets, and so
    has all of its reach."""
    if not plan.built:
        return np.zeros(photo.shape[:2], np.float32)
    free = free_land(plan, net.label(photo), dict.fromkeys(KINDS, REACH))
    return opacity(to_tensor(free) > 0, to_tensor(plan.marked) > 0)[0, 0].numpy()
