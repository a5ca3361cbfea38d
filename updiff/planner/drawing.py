"""Drawing a plan from a view's own land cover, as a planner might have, before it was built."""

import torch
import torch.nn.functional as F
from torch import Tensor

from updiff.config import KINDS
from updiff.inference.cover import OPEN, STREET, TREES, WATER
from updiff.inference.inpainting import blurred, ground
from updiff.planner.dice import Dice
from updiff.planner.views import ROOF_IDS, View

COARSE = 4  # pixels to a cell of the fields that shapes are cut from


def distance(mask: Tensor) -> Tensor:
    """Pixels from each coarse cell to the nearest one that holds some of `mask`."""
    squared = 1e4 * (1 - F.max_pool2d(mask.float(), COARSE))
    at = torch.arange(squared.shape[-1], device=mask.device)
    for _ in range(2):  # along rows, then along columns
        squared = (squared[..., None, :] + (at[:, None] - at) ** 2).amin(-1).mT
    return COARSE * squared.sqrt()


def inside(field: Tensor) -> Tensor:
    return F.interpolate(field, scale_factor=COARSE, mode="bilinear") > 0


def at_cells(x: Tensor) -> Tensor:
    return x[..., COARSE // 2 :: COARSE, COARSE // 2 :: COARSE]


def roof_means(values: Tensor, roofs: Tensor) -> Tensor:
    """At each pixel of a roof, the mean over that roof of coarse `values`."""
    ids = at_cells(roofs).flatten(2)
    counted = F.pad(values.flatten(2), (0, 0, 0, 1), value=1)
    sums = counted.new_zeros(*counted.shape[:2], ROOF_IDS)
    sums.scatter_add_(2, ids.expand_as(counted), counted)
    means = sums[:, :-1] / sums[:, -1:].clamp(min=1)
    return means.gather(2, roofs.flatten(2).expand(-1, means.shape[1], -1)).unflatten(
        2, roofs.shape[2:]
    )


def blob(dice: Dice, size: int) -> Tensor:
    """A field that is positive on smooth shapes, which take up from a fifth of a view to all."""
    field = F.interpolate(dice.normal(1, 4, 4), size // COARSE, mode="bicubic")
    return 40 * (field + dice.uniform(-0.7, 1.5))


def rectangle(dice: Dice, size: int, least: float, most: float) -> Tensor:
    """A field that is positive on a rectangle near the middle, with sides of those lengths."""
    at = torch.arange(COARSE / 2, size, COARSE, device=dice.device) - size / 2
    y, x = at[:, None] + dice.uniform(-40, 40), at + dice.uniform(-40, 40)
    angle = dice.uniform(0, torch.pi)
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    return torch.minimum(*(dice.uniform(least, most) / 2 - u.abs() for u in (along, across)))


def draw(view: View, dice: Dice, greenfield: Tensor) -> tuple[Tensor, Tensor]:
    """A mask for each kind that the view fulfils, and a region of any tightness round them.

    Each kind but buildings is often left out, so that the model learns both to obey where it is
    drawn and to invent where it is not. A `greenfield` plan takes in the whole view.
    """
    size, cover, is_roof = view.cover.shape[-1], view.cover, view.roofs > 0
    plot = torch.where(dice.chance(0.22), rectangle(dice, size, 24, 90), blob(dice, size))
    plot = plot + 1000 * (dice.chance(0.25) | greenfield)
    on_plot = inside(plot)
    # An estate without its houses is the only example of a street with kerbs across a field.
    building = (
        is_roof & (roof_means(plot, view.roofs) > 0) & (dice.uniform() > 0.1 + greenfield / 6)
    )
    landscape = ~building.any(dim=(2, 3), keepdim=True) & dice.chance(0.75)  # draws all kinds
    standing = is_roof & ~building
    to_building, to_standing = distance(building), distance(standing)

    # Cleared land has neither drives nor shadows, unless they belong to a planned house.
    light = view.image.mean(dim=1, keepdim=True)
    light = light - ground(view.image, cover == OPEN).mean(1, keepdim=True)
    marked = blurred((light > 0.45) | (light < -0.3), 5) > 0.2
    complete = dice.chance(0.1) & ~greenfield  # a plan that leaves nothing on its plot unsaid
    is_lot = dice.chance(0.5) & ~complete
    marked &= inside(to_building - 20) & (is_lot | inside(40 - to_standing))  # a field has tracks
    bare = (cover == OPEN) & inside(to_standing - 3) & ~marked
    patch = torch.where(is_lot, inside(rectangle(dice, size, 20, 110)), on_plot)
    clears = complete | dice.chance(0.15) | landscape & ~greenfield & dice.chance(0.7)
    clear = bare & patch & clears
    drawn = [
        (cover == label) & (dice.chance(p) | landscape | complete)
        for label, p in ((STREET, 0.5), (WATER, 0.7), (TREES, 0.35))
    ]
    street, water, trees = (mask & on_plot for mask in drawn)

    to_land = distance(street | water | trees | clear)
    reach = torch.where(greenfield, dice.uniform(24, 64), dice.uniform(4, 60))
    room = torch.maximum(reach - to_building, dice.uniform(0, 16) - to_land)
    nothing = room.amax(dim=(2, 3), keepdim=True) <= 0
    room = torch.where(dice.chance(0.15) | nothing, torch.maximum(room, plot), room)
    nearer = to_standing - torch.minimum(to_building, to_land) + dice.uniform(-4, 12)
    room = torch.where(dice.chance(0.6) & ~nothing, torch.minimum(room, nearer), room)
    kept = (blurred(standing, 3) > 0) | ((cover == STREET) & dice.chance(0.35) & ~greenfield)
    region = (inside(room) & ~kept) | building | street | water | trees | clear
    region &= inside(rectangle(dice, size, 70, 260)) | dice.chance(0.85)  # a boundary

    kinds = torch.cat([building, drawn[0], drawn[1], trees, clear], dim=1)
    return kinds & region, region


def demolition(view: View, dice: Dice) -> tuple[Tensor, Tensor]:
    """As `draw`, to clear a few of the houses that stand where the earlier date has open land."""
    plot = rectangle(dice, view.cover.shape[-1], 30, 110)
    chosen, was_open = roof_means(torch.cat([plot, at_cells(view.was_open)], 1), view.roofs).chunk(
        2, 1
    )
    razed = (view.roofs > 0) & (chosen > 0) & (was_open > 0.8)
    to_razed, standing = distance(razed), (view.roofs > 0) & ~razed
    clear = (blurred(razed, 5) > 0) & ~standing
    room = torch.minimum(dice.uniform(10, 18), distance(standing) + 2) - to_razed
    region = clear | inside(room) & (blurred(standing, 3) == 0) & (view.cover != STREET)
    return F.pad(clear, (0, 0, 0, 0, len(KINDS) - 1, 0)), region
