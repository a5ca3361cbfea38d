"""Which pixels of a site may change, and by how much."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import binary_dilation, distance_transform_edt

from updiff.common.plan import Plan
from updiff.inference.cover import BUILDING, STREET, WATER

REACH = 80  # of the model's pixels round a plan, which drives, gardens and streets may take
FADE = 24  # the last of them, over which the new fades into the old
CELL = 4  # pixels; distances are measured between such cells
SLACK = 8  # what `distance` may be out by
# The free land that each kind takes round it: for gardens and a street, verges, a bank, shadows.
KIND_REACH = {"building": 40, "street": 10, "water": 12, "trees": 8, "clear": 14}


def grown(mask: np.ndarray, by: int) -> np.ndarray:
    for _ in range(2):  # down, then across
        padded = np.pad(mask, [(by, by), (0, 0)])
        mask = reduce(np.logical_or, (padded[n : n + len(mask)] for n in range(2 * by + 1))).T
    return mask


def coarse(mask: np.ndarray) -> np.ndarray:
    """The cells that hold any of `mask`."""
    return np.array(Image.fromarray(mask).convert("L").reduce(CELL)) > 0


def cell_distance(mask: np.ndarray) -> np.ndarray:
    cells = coarse(mask)
    return CELL * distance_transform_edt(~cells) if cells.any() else np.full(cells.shape, 1e4)


def enlarged(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    fine = F.interpolate(torch.tensor(cells)[None, None].float(), None, CELL, "bilinear")
    return fine[0, 0, : shape[0], : shape[1]].numpy()


def distance(mask: np.ndarray) -> np.ndarray:
    """Pixels to the nearest true one of `mask`, to within about a cell."""
    return enlarged(cell_distance(mask), mask.shape)


def fade(away: np.ndarray, reach: float, width: float) -> np.ndarray:
    """1 nearby, falling over the last `width` pixels to 0 at `reach`."""
    return ((reach - away) / width).clip(0, 1).astype(np.float32)


@dataclass(frozen=True)
class Region:
    """All the land round a plan. With a land-cover network, it is only the `free_land` in it."""

    scale: float = 1.0  # the model's pixels to one of the site's
    margin: float = math.inf  # the site's pixels from the plan, past which nothing changes
    solid: float = REACH - FADE  # the model's pixels from the plan that are wholly new,
    reach: float = REACH  # and that are new at all

    def weight(self, marked: np.ndarray) -> np.ndarray:
        """For each pixel of a window: from 0, where it stays as it is, to 1, where it is new."""
        margin = max(self.margin - SLACK, 1)
        solid = min(self.solid / self.scale, 0.75 * margin)
        reach = min(self.reach / self.scale, margin)
        return fade(distance(marked), reach, reach - solid)


def free_land(plan: Plan, cover: np.ndarray) -> np.ndarray:
    """The plan, and the land round it that is its to take: none that holds a roof, a street or
    water, lies nearer to a neighbour's house than to the plan, or is cut off by those."""
    built, planned = plan.built, plan.marked
    roofs = (cover == BUILDING) & ~planned
    # Where the plan covers a roof but for a sliver, all of it is to go.
    roofs &= grown(~grown(~roofs, 3), 4) | ~grown(planned, 5)
    streets = (cover == STREET) & ~grown(built.get("street", plan.blank), 4)  # but for junctions
    stands = grown(roofs, 1) | streets | grown(cover == WATER, 2)

    away = {kind: cell_distance(mask) for kind, mask in built.items()}
    room = np.max([KIND_REACH[kind] - cells for kind, cells in away.items()], axis=0)
    room = np.minimum(room, cell_distance(roofs) - np.min([*away.values()], axis=0) + 2)
    free = (enlarged(room, cover.shape) > 0) & ~stands & plan.allowed

    passable = ~coarse(~free) | coarse(grown(planned, 3))
    reached = binary_dilation(coarse(planned), np.ones((3, 3)), REACH // CELL, passable)
    return planned | free & (enlarged(grown(reached, 1), cover.shape) > 0.5)
