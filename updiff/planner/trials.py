"""What `eval.py --plans` asks of a model: each trial draws plans on photographs, and measures."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice, product

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage

from updiff.common.pixels import Box
from updiff.inference.cover import BUILDING, CLASSES, OPEN, CoverNet
from updiff.inference.predictor import Predictor
from updiff.inference.region import grown
from updiff.planner.views import Photo

SIDE = 256  # of the square that a small trial is made on
EACH = 6  # small trials of one sort on a photograph, at most
PICTURES = 48  # of each trial are kept, for its sheet
HOUSE = 200  # the fewest pixels of one
COLOURS = ("firebrick", "white", "steelblue", "darkslategray", "tan", "darkgreen", "black")
LANDSCAPE = ("street", "trees", "water")

Masks = dict[str, np.ndarray]  # by the keywords of `predict`


def masks_of(cover: np.ndarray) -> Masks:
    keywords = {"building": "change", "open": "clear"}
    return {keywords.get(kind, kind): cover == label for label, kind in enumerate(CLASSES)}


def smooth_shape(kind: str) -> np.ndarray:
    """As a planner draws: a bend of street 9 m wide, a wood of 70 by 45 m, a pond of 45 by 30."""
    image = Image.new("1", (SIDE, SIDE))
    if kind == "street":
        ImageDraw.Draw(image).ellipse((-420, -200, 150, 420), outline=1, width=18)
    else:
        box = (58, 83, 198, 173) if kind == "trees" else (83, 98, 173, 158)
        ImageDraw.Draw(image).ellipse(box, fill=1)
    return np.array(image)


def spread(items: list, most: int) -> list:
    """At most so many, evenly taken."""
    return items[:: max(1, len(items) // most)][:most]


def houses(photo: Photo) -> Iterator[tuple[Box, np.ndarray, int]]:
    """For some houses: the square round one, the numbered roofs in that, and its own number."""
    roofs, _ = ndimage.label(photo.cover == BUILDING)
    areas, found = np.bincount(roofs.ravel()), ndimage.find_objects(roofs)
    for number in spread([n for n in range(1, len(areas)) if HOUSE <= areas[n] < 2500], 2 * EACH):
        top, left = (
            max(0, min((span.start + span.stop - SIDE) // 2, side - SIDE))
            for span, side in zip(found[number - 1], roofs.shape, strict=True)
        )
        box = slice(top, top + SIDE), slice(left, left + SIDE)
        yield box, roofs[box], number


@dataclass
class Trials:
    predictor: Predictor
    net: CoverNet
    seed: int = 0
    shares: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    colour_errors: list[float] = field(default_factory=list)
    pictures: dict[str, list[list[np.ndarray]]] = field(default_factory=lambda: defaultdict(list))

    def build(self, trial: str, site: np.ndarray, masks: Masks, **more: str) -> np.ndarray:
        self.seed += 1
        plan = {keyword: Image.fromarray(mask) for keyword, mask in masks.items()}
        more["background"] = "black"  # also where a mask is mostly white
        result = self.predictor.predict(Image.fromarray(site), seed=self.seed, **plan, **more)  # type: ignore[arg-type]
        if len(self.pictures[trial]) < PICTURES:
            self.pictures[trial].append([site, np.asarray(result)])
        return np.asarray(result)

    def whole_plan(self, before: Photo, after: Photo) -> np.ndarray:
        """The later date's buildings, streets, trees and water, built on the earlier photograph."""
        masks = masks_of(after.cover)
        masks["clear"] &= before.cover == BUILDING
        result = self.build("whole plans", before.pixels, masks)
        for name, image in (("real layouts", result), ("the photographs", after.pixels)):
            found = self.net.label(image)
            for kind in LANDSCAPE:
                hits = found[masks[kind]] == CLASSES.index(kind)
                self.shares[f"{kind} found, in {name}"].append(hits)
        return result

    def rebuilt(self, photo: Photo) -> np.ndarray:
        """All of a photograph, made anew from its own cover."""
        return self.build("rebuilt", photo.pixels, masks_of(photo.cover))

    def on_open_land(self, photo: Photo) -> None:
        starts = (range(0, side - SIDE + 1, SIDE) for side in photo.cover.shape)
        boxes = [(slice(y, y + SIDE), slice(x, x + SIDE)) for y, x in product(*starts)]
        fields = [box for box in boxes if (photo.cover[box] == OPEN).mean() > 0.95]
        for box, kind in product(spread(fields, EACH // 3), LANDSCAPE):
            mask = smooth_shape(kind)
            found = self.net.label(self.build(kind, photo.pixels[box], {kind: mask}))
            hits = found[mask] == CLASSES.index(kind)
            self.shares[f"{kind} found, drawn on open land"].append(hits)

    def clearing(self, photo: Photo) -> None:
        for box, roofs, number in islice(houses(photo), 0, None, 2):
            house = roofs == number
            found = self.net.label(
                self.build("clear", photo.pixels[box], {"clear": grown(house, 2)})
            )
            gone = (found[house] == BUILDING).mean(keepdims=True) < 0.1
            self.shares["cleared buildings no longer found"].append(gone)

    def neighbours(self, photo: Photo) -> None:
        """One house is built again. A roof is damaged if a quarter of it moves by 15 levels."""
        for box, roofs, number in houses(photo):
            site, house = photo.pixels[box], roofs == number
            near = set(roofs[ndimage.distance_transform_edt(~house) <= 10]) - {0, number}
            if near := {n for n in near if (roofs == n).sum() >= HOUSE}:
                result = self.build("one house", site, {"change": house})
                moved = abs(result.astype(int) - site).max(axis=-1) >= 15
                damaged = np.array([moved[roofs == n].mean() >= 0.25 for n in near])
                self.shares["neighbours within 5 m damaged"].append(damaged)

    def roof_colours(self, photo: Photo) -> None:
        colours = islice(cycle(COLOURS), len(self.colour_errors), None)
        for (box, roofs, number), colour in zip(islice(houses(photo), 4), colours, strict=False):
            house = roofs == number
            result = self.build("roofs", photo.pixels[box], {"change": house}, roof=colour)
            self.colour_errors.append(abs(result[house].mean(0) - ImageColor.getrgb(colour)).max())
