"""Laying new pixels over a site."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from torch import Tensor

from updiff.common.pixels import Box
from updiff.config import LATENT_STRIDE
from updiff.io.site import Canvas

COPIED = 8  # levels of 255


def composite(canvas: Canvas, box: Box, new: np.ndarray, weight: np.ndarray) -> None:
    """Add `weight` times the difference of `new` from the site, so that windows may overlap."""
    before, values, valid = canvas.read(box)
    touched = valid & (weight > 0)
    step = weight[touched, None] * (canvas.from_rgb(new[touched]) - before[touched])
    values[touched] = canvas.storable(values[touched] + step)
    canvas.write(box, values)


def departure(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """From 0, where the model has only copied its input, to 1, where it has drawn something."""
    difference = abs(new.astype(np.float32) - old).max(axis=-1)
    return ((gaussian_filter(difference, 2) - COPIED) / COPIED).clip(0, 1)


def match_season(new: Tensor, old: Tensor, zone: Tensor) -> Tensor:
    """Give `new` the contrast and the local colour of `old`, as found where the two will meet."""
    band = ((zone > 0) & (zone < 1)).float()
    if not band.any():
        return new
    spreads = [image[0][:, band[0, 0] > 0].std(dim=1).mean() + 0.01 for image in (old, new)]
    new = new * (spreads[0] / spreads[1]).clamp(0.5, 2)
    coarse = F.avg_pool2d(torch.cat([band * (old - new), band], dim=1), LATENT_STRIDE).cpu().numpy()
    # Far from the band, the local mean gives way to the mean of all of it.
    smooth = gaussian_filter(coarse, (0, 0, 4, 4)) + 0.05 * coarse.mean(axis=(2, 3), keepdims=True)
    offset = torch.from_numpy(smooth[:, :3] / smooth[:, 3:]).to(new)
    return new + F.interpolate(offset, new.shape[2:], mode="bilinear")
