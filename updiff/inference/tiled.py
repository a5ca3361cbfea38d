"""`UPDiff.generate` for an image of any size, through overlapping tiles."""

import torch
import torch.nn.functional as F
from torch import Tensor

from updiff.config import LATENT_STRIDE
from updiff.inference.tiles import around, blend, cover, cut, scaled, snug_cover
from updiff.model import UPDiff
from updiff.samplers import Eps, Sampling

BATCH_PIXELS = 512 * 512 * 2  # tiles are denoised together up to about this area
DECODED_TILE = 64  # latent cells, at most


def generate(
    model: UPDiff, site: Tensor, plan: Tensor, noise: Tensor, how: Sampling, zone: Tensor
) -> Tensor:
    """One site after its change, at least a tile in size. Only where `zone` > 0 is it made."""
    cells = F.max_pool2d(zone, LATENT_STRIDE)
    wanted = F.max_pool2d(cells, 5, stride=1, padding=2)[0, 0] > 0  # decoders look sideways
    box, image = around(wanted, model.config.tile // LATENT_STRIDE), site.float().clone()
    site, plan = (cut(x, [box], LATENT_STRIDE) for x in (site, plan))
    noise, cells, wanted = cut(noise, [box]), cut(cells, [box]), wanted[box]
    z = how.run(guided(model, site, plan, how.guidance, wanted), noise)  # Eq. 8
    z = torch.where(wanted, z, 0)  # what no tile has denoised must not reach the decoder
    boxes = snug_cover(cells[0, 0] > 0, DECODED_TILE, overlap=DECODED_TILE // 8)
    parts = (
        model.decode(cut(z, [b]), *(cut(x, [b], LATENT_STRIDE) for x in (site, plan)))
        for b in boxes
    )
    image[..., *scaled(box, LATENT_STRIDE)] = blend(parts, boxes, like=site, factor=LATENT_STRIDE)
    return image


def guided(model: UPDiff, site: Tensor, plan: Tensor, scale: float, wanted: Tensor) -> Eps:
    """ε for the `wanted` cells of a large latent: that of overlapping tiles, blended into one."""
    tile = model.config.tile // LATENT_STRIDE
    boxes = cover(wanted, tile, overlap=tile // 4)
    size = max(1, BATCH_PIXELS // model.config.tile**2)
    batches = [boxes[start : start + size] for start in range(0, len(boxes), size)]
    predictors = [
        model.guided(cut(site, batch, LATENT_STRIDE), cut(plan, batch, LATENT_STRIDE), scale)
        for batch in batches
    ]

    def eps(z: Tensor, t: int) -> Tensor:
        parts = (f(cut(z, batch), t) for f, batch in zip(predictors, batches, strict=True))
        return blend((tile for part in parts for tile in part), boxes, like=z)

    return eps
