"""Fresh views of labelled photographs at every step, cut a batch at a time on the device."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from updiff.common.pixels import pad
from updiff.inference.cover import BUILDING, CLASSES, OPEN, STREET, TREES, WATER
from updiff.planner.dice import Dice
from updiff.planner.labels import hall_centres

# What a view is placed on, and how often. Ponds and halls are rare, and get more than their due.
SUBJECTS = {"hall": 0.05, "house": 0.36, "street": 0.15, "trees": 0.18, "water": 0.06, "any": 0.2}
GRID = 8  # pixels between two places where a subject is looked for
MAX_TURN = 0.5  # radians; more would put the sun in the north
ROOF_IDS = 256  # a label past the classes is a roof, and tells it from the roofs near it


class Photo(NamedTuple):
    pixels: np.ndarray
    cover: np.ndarray
    is_later: bool = False  # whether the photograph before it shows the same land, earlier


class View(NamedTuple):
    image: Tensor
    earlier: Tensor  # the image again, where there is no earlier date
    cover: Tensor  # (batch, 1, size, size)
    roofs: Tensor  # the same shape: a number for each roof, and 0 elsewhere
    was_open: Tensor  # and where the earlier date shows open land


def with_roof_ids(cover: np.ndarray) -> np.ndarray:
    roofs, _ = ndimage.label(cover == BUILDING)
    ids = len(CLASSES) + roofs % (ROOF_IDS - len(CLASSES))
    return np.where(roofs > 0, ids, cover).astype(np.uint8)


def subjects_of(cover: np.ndarray) -> list[np.ndarray]:
    """For each of SUBJECTS, the places that show it."""
    kinds = (cover == label for label in (BUILDING, STREET, TREES, WATER))
    masks = (hall_centres(cover), *kinds, np.ones_like(cover))
    return [np.argwhere(mask[::GRID, ::GRID]).astype(np.int32) * GRID for mask in masks]


class Views:
    """All photographs lie end to end in one tensor. A pixel is four bytes: colour, and label."""

    def __init__(self, photos: Iterable[Photo], size: int, device: torch.device) -> None:
        self.size, self.device, self.rim = size, device, size // 4  # for a turned view's corners
        pages, rows, places, start = [], list[list[int]](), [], 0
        for index, photo in enumerate(photos):
            page = pad(np.dstack([photo.pixels, with_roof_ids(photo.cover)]), (size, size))
            rows.append([start, rows[-1][0] if photo.is_later else start, *page.shape[:2]])
            page = np.pad(page, [(self.rim, self.rim)] * 2 + [(0, 0)], "symmetric")
            pages.append(torch.from_numpy(page).view(torch.int32).flatten().to(device))
            places.append([np.insert(p, 0, index, axis=1) for p in subjects_of(photo.cover)])
            start += len(pages[-1])
        by_subject = [np.concatenate(found) for found in zip(*places, strict=True)]
        counts = np.array([len(found) for found in by_subject])
        odds = np.array(list(SUBJECTS.values())) * (counts > 0)
        self.pixels = torch.cat(pages)
        self.pages, self.places, self.counts, self.odds = (
            torch.as_tensor(x, device=device)
            for x in (rows, np.concatenate(by_subject), counts, np.cumsum(odds / odds.sum())[:-1])
        )

    def __call__(self, dice: Dice, turned: float) -> View:
        """Turning a view softens it a little, so only the share `turned` are."""
        subject = (dice.uniform()[..., None] >= self.odds).sum(-1)
        count = self.counts[subject]
        place = self.counts.cumsum(0)[subject] - count + (dice.uniform().double() * count).long()
        index, *centre = self.places[place].long().unbind(-1)
        start, earlier, *shape = self.pages[index].unbind(-1)
        top, left = (
            (at - dice.uniform(0.25, 0.75) * self.size)
            .long()
            .clamp(min=0)
            .minimum(side - self.size)
            for at, side in zip(centre, shape, strict=True)
        )
        steps = torch.arange(self.size + 2 * self.rim, device=self.device)
        window = ((top + steps[:, None]) * (shape[1] + 2 * self.rim) + left + steps)[:, 0]
        now, before = (
            self.pixels[first[:, 0] + window][..., None].view(torch.uint8).permute(0, 3, 1, 2)
            for first in (start, earlier)
        )
        grid = self.grid(dice, dice.chance(turned), is_hall=subject == 0)

        def sampled(x: Tensor, mode: str) -> Tensor:
            return F.grid_sample(x.float(), grid, mode, "border", align_corners=False)

        image, earlier = (sampled(x[:, :3], "bicubic") / 127.5 - 1 for x in (now, before))
        labels, was = (sampled(x[:, 3:], "nearest").long() for x in (now, before))
        is_roof = labels >= len(CLASSES)
        cover = labels.masked_fill(is_roof, BUILDING)
        return View(image, earlier, cover, labels * is_roof, was == OPEN)

    def grid(self, dice: Dice, turns: Tensor, is_hall: Tensor) -> Tensor:
        """Where in its window each pixel of a view lies: perhaps mirrored, turned and enlarged."""
        angle = dice.uniform(-MAX_TURN, MAX_TURN) * turns
        # Few halls are as large as the ones that planners draw.
        scale = torch.where(is_hall, dice.uniform(0.5, 1), 1 + dice.uniform(-0.17, 0.08) * turns)
        at = torch.arange(1 - self.size, self.size, 2, device=self.device)
        at = at / (self.size + 2 * self.rim) * scale
        x, y = at * (1 - 2 * dice.chance(0.5)), at.mT
        across, down = x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()
        return torch.stack([across[:, 0], down[:, 0]], dim=-1)


def recoloured(image: Tensor, dice: Dice, amount: float, grey: float) -> Tensor:
    """Another exposure, season or sensor. The share `grey` lose their colour altogether."""
    strength = amount * dice.uniform()
    contrast, saturation, shift, *tint = (strength * dice.uniform(-1, 1) for _ in range(6))
    mean = image.mean(dim=(1, 2, 3), keepdim=True)
    image = (image - mean) * (0.4 * contrast).exp() + mean + 0.3 * shift + 0.08 * strength
    image = image + 0.07 * torch.cat(tint, dim=1)
    colour = (0.6 * saturation).exp() * ~dice.chance(grey)
    return torch.lerp(image.mean(dim=1, keepdim=True), image, colour).clamp(-1, 1)
