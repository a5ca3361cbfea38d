"""The colours of the roofs that a plan leaves open. A seed is a scheme, so alternatives differ."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from updiff.common.plan import Plan

# Levels from the model's usual roof. Left to itself, it gives every seed that one.
SCHEMES = (
    (0, 0, 0),
    (22, 14, 5),  # tan
    (-24, -24, -21),  # charcoal
    (25, 26, 28),  # pale grey
    (-3, -11, -14),  # brown
)
METAL = (156, 164, 162)
HALL = 56  # pixels; a roof that holds a square of this side is of metal, and has a yard
SHADES = 6  # levels, the spread among the houses of one scheme


def halls(roofs: np.ndarray) -> np.ndarray:
    """The numbers of those that are, among numbered roofs."""
    large = np.bincount(roofs.ravel())[1:] >= HALL**2  # most plans have none, and end here
    return np.unique(roofs[ndimage.minimum_filter(roofs > 0, HALL)]) if large.any() else np.empty(0)


def coloured(plan: Plan, usual: np.ndarray, seed: int, grain: np.ndarray) -> Plan:
    """The plan with a colour for every roof. A house's shade comes from the standard normal
    `grain` under it, so it stays the same whatever else is drawn."""
    roofs, _ = ndimage.label(plan.built.get("building", plan.blank))
    areas = np.bincount(roofs.ravel())[:, None]
    shades = np.bincount(roofs.ravel(), grain.ravel())[:, None] / np.maximum(areas, 1) ** 0.5
    is_hall = np.isin(np.arange(len(areas)), halls(roofs))
    colours = np.where(is_hall[:, None], METAL, usual + SCHEMES[seed % len(SCHEMES)])
    opaque = np.insert(colours + SHADES * shades, 3, 255, axis=1)
    chosen = opaque.clip(0, 255).astype(np.uint8)[roofs]
    if plan.roof is not None:
        chosen = np.where(plan.roof[..., 3:] > 0, plan.roof, chosen)
    return replace(plan, roof=chosen)


def as_asked(image: np.ndarray, plan: Plan) -> np.ndarray:
    """Give each roof of a `coloured` plan its mean colour, which guidance overshoots."""
    if plan.roof is None or (built := plan.built.get("building")) is None:
        return image
    colours, result = plan.roof[built][:, :3], image.copy()
    names = ndimage.label(built)[0][built] + colours @ (2**32, 2**40, 2**48)  # a terrace has many
    roofs, errors = np.unique(names, return_inverse=True)[1], colours - image[built].astype(float)
    shifts = np.stack([np.bincount(roofs, band) / np.bincount(roofs) for band in errors.T], axis=1)
    result[built] = (image[built] + shifts[roofs]).clip(0, 255).round()
    return result
