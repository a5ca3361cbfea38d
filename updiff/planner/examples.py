"""Examples from one date: take some of a photograph's own land cover for the plan, and hide the
land round it. The photograph is then the site after the change."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from updiff.config import LATENT_CHANNELS, LATENT_STRIDE
from updiff.diffusion import T
from updiff.inference.cover import OPEN
from updiff.inference.inpainting import blurred, feathered, ground, hidden, plan_tensor
from updiff.planner.dice import Dice
from updiff.planner.drawing import at_cells, demolition, draw, roof_means
from updiff.planner.views import View, Views, recoloured
from updiff.training.data import DROP, GOLDEN, Batch

RAZED = 0.5  # of the views that have new houses near their middle, the share that lose them


def in_palette_of(image: Tensor, other: Tensor, where: Tensor) -> Tensor:
    """`other`, with the mean and the contrast that `image` has `where` they show the same land."""
    weight = where + 1e-3
    weight = weight / weight.sum(dim=(2, 3), keepdim=True)
    means = [(x * weight).sum(dim=(2, 3), keepdim=True) for x in (image, other)]
    ours, theirs = (
        ((x - mean).square() * weight).sum(dim=(1, 2, 3), keepdim=True) + 1e-3
        for x, mean in zip((image, other), means, strict=True)
    )
    return means[0] + (other - means[1]) * (ours / theirs).sqrt().clamp(0.5, 1.5)


def vacant(view: View, lot: Tensor, opacity: Tensor) -> Tensor:
    """The view with the earlier date's land on `lot`, in the colour of the open land round it."""
    texture = view.earlier - blurred(view.earlier * lot, 33) / blurred(lot, 33).clamp(min=1e-3)
    land = ground(view.image, view.cover == OPEN) + 0.7 * texture
    return torch.lerp(view.image, land, opacity)


def roof_colours(
    image: Tensor, view: View, planned: Tensor, dice: Dice
) -> tuple[Tensor, Tensor, Tensor]:
    """The image, with a few roofs painted to widen the range; each roof's mean colour; and the
    roofs whose colour the plan asks for."""
    colours = roof_means(at_cells(image), view.roofs)
    lot = (view.roofs * GOLDEN + dice.uniform()) % 1  # a random number for each roof
    asked = planned & (lot < dice.uniform(0.5, 3)) & dice.chance(0.9)
    painted = asked & (lot < 0.6) & dice.chance(0.15)
    paint = torch.cat([dice.uniform(-1, 0.9) for _ in range(3)], dim=1)
    paint = torch.lerp(paint.mean(dim=1, keepdim=True), paint, dice.uniform(0.3, 1.4)).clamp(-1, 1)
    shading = (image - colours).mean(dim=1, keepdim=True) * ((paint + 1.2) / (colours + 1.2)).sqrt()
    image = torch.lerp(image, (paint + shading).clamp(-1, 1), blurred(painted, 3).sqrt() * painted)
    return image, torch.where(painted, paint, colours), asked


@dataclass(frozen=True)
class PlanExamples:
    views: Views
    seed: int
    turned: float  # the share of views that are
    distinct: int = 2**62

    def batch(self, numbers: Sequence[int] | Tensor) -> Batch:
        dice, size = Dice(self.seed, numbers, self.views.device), self.views.size
        view, greenfield = self.views(dice, self.turned), dice.chance(0.25)
        kinds, region = draw(view, dice, greenfield)
        # In one date every street has another to join. The earlier date has fields round an estate.
        around = in_palette_of(view.image, view.earlier, ~region)
        outside = 1 - feathered(torch.cat([kinds, region], dim=1), 17)
        post = torch.lerp(view.image, around, outside * greenfield)
        # Hardly a photograph has a vacant lot in a row, so a pair is also run backwards.
        clear, lot = demolition(view, dice)
        razes = dice.chance(RAZED) & lot.any(dim=(2, 3), keepdim=True)
        post = torch.where(
            razes, vacant(view, lot, feathered(torch.cat([clear, lot], dim=1))), post
        )
        kinds, region = torch.where(razes, clear, kinds), torch.where(razes, lot, region)
        post = recoloured(post, dice, amount=0.8, grey=0.03)
        post, roof, asked = roof_colours(post, view, kinds[:, :1], dice)
        colour = ground(post, view.cover == OPEN) + dice.uniform(-0.06, 0.06)
        return {
            "site": hidden(post, region, colour, dice.normal(1, size, size)),
            "plan": plan_tensor(kinds, region, roof, asked),
            "post": post,
            "t": (dice.numbers.double() * GOLDEN % 1 * T).long(),
            "noise": dice.normal(LATENT_CHANNELS, size // LATENT_STRIDE, size // LATENT_STRIDE),
            "dropped": dice.chance(DROP).flatten(),
            "number": dice.numbers,
        }


@dataclass(frozen=True)
class CoverExamples:
    """Photographs of every colour and sharpness, with their labels."""

    views: Views
    seed: int
    distinct: int = 2**62

    def batch(self, numbers: Sequence[int] | Tensor) -> Batch:
        dice = Dice(self.seed, numbers, self.views.device)
        view, softness = self.views(dice, turned=0.6), dice.uniform(-0.5, 1) * dice.chance(0.5)
        image = torch.lerp(view.image, blurred(view.image, 3), softness)
        upside_down = dice.chance(0.3)  # the sun of another hemisphere
        image, cover = (torch.where(upside_down, x.flip(2), x) for x in (image, view.cover))
        return {"post": recoloured(image, dice, amount=2, grey=0.08), "cover": cover[:, 0]}
