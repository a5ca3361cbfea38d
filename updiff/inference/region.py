"""Which pixels of a site may change, and by how much."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from updiff.common.pixels import Box
from updiff.common.plan import PlanReader

REACH = 80  # of the model's pixels round a plan, which drives, gardens and streets may take
FADE = 24  # the last of them, over which the new fades into the old
SLACK = 8  # what `distance` may be out by


def distance(mask: Tensor) -> Tensor:
    """Pixels to the nearest true one of `mask`, (1, 1, height, width), to within about four."""
    coarse = F.max_pool2d(mask.float(), 4, ceil_mode=True)[0, 0].cpu().numpy() > 0
    far = distance_transform_edt(~coarse) if coarse.any() else np.full(coarse.shape, 1e4)
    fine = F.interpolate(torch.tensor(4 * far)[None, None].float(), scale_factor=4, mode="bilinear")
    return fine[..., : mask.shape[2], : mask.shape[3]].to(mask.device)


def fade(away: Tensor, reach: float, width: float) -> Tensor:
    """1 nearby, falling over the last `width` pixels to 0 at `reach`."""
    return ((reach - away) / width).clamp_(0, 1)


@dataclass(frozen=True)
class Region:
    """The land round a plan or, with no plan, all of the site."""

    plan: PlanReader | None
    scale: float = 1.0  # the model's pixels to one of the site's
    margin: float = math.inf  # the site's pixels from the plan, past which nothing changes
    solid: float = REACH - FADE  # the model's pixels from the plan that are wholly new,
    reach: float = REACH  # and that are new at all

    def weight(self, box: Box) -> np.ndarray:
        """For each pixel of a window: from 0, where it stays as it is, to 1, where it is new."""
        if self.plan is None:
            return np.ones([span.stop - span.start for span in box], np.float32)
        margin = max(self.margin - SLACK, 1)
        solid = min(self.solid / self.scale, 0.75 * margin)
        reach = min(self.reach / self.scale, margin)
        away = distance(torch.from_numpy(self.plan(box).marked)[None, None])
        return fade(away, reach, reach - solid)[0, 0].numpy()
