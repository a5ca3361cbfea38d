"""Finding what stands on a window of a site, so that a model leaves it alone."""

from typing import cast

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from updiff.common.pixels import to_tensor
from updiff.common.plan import Plan
from updiff.config import KINDS
from updiff.inference.cover import OPEN
from updiff.inference.inpainting import FEATHER, feathered, ground, hidden, plan_tensor
from updiff.inference.region import distance, free_land, grown
from updiff.inference.roofs import halls

# Each kind is shown to the model this many pixels wider on each side. The labels that it learnt
# from take in pavements, banks and shade, so it would draw too little; a cleared house has eaves.
VERGES = {"street": 2, "water": 1, "trees": 1, "clear": 4}
YARD = 24  # pixels


def with_verges(plan: Plan, region: np.ndarray) -> Plan:
    built = plan.built
    free = region & (~plan.marked | built.get("clear", False))
    wider = {k: built[k] | grown(built[k], by) & free for k, by in VERGES.items() if k in built}
    return Plan(plan.masks | built | wider)


def with_yards(plan: Plan, region: np.ndarray) -> Plan:
    """Paving round each hall, on land that is free. The model has seen too few to lay its own."""
    roofs, _ = ndimage.label(plan.built.get("building", plan.blank))
    if not len(numbers := halls(roofs)):
        return plan
    yards = (distance(np.isin(roofs, numbers)) < YARD) & ~grown(~region, FEATHER) & ~plan.marked
    return Plan(plan.masks | {"street": plan.built.get("street", plan.blank) | yards})


def inputs(
    photo: np.ndarray, plan: Plan, cover: np.ndarray, grain: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The site with its free land hidden, the model's plan, and how new each pixel is to be."""
    image = to_tensor(photo)
    region = free_land(plan, cover) if plan.built else plan.blank
    region_, is_open = (torch.from_numpy(mask)[None, None] for mask in (region, cover == OPEN))
    kinds = with_verges(with_yards(plan, region), region).to_tensor(KINDS) > 0
    roof = to_tensor(cast(np.ndarray, plan.roof)[..., :3])
    drawn = plan_tensor(kinds, region_, roof, kinds[:, :1])
    return hidden(image, region_, ground(image, is_open), grain), drawn, feathered(drawn)
