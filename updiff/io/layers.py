"""One file of a plan, once it has been read: its windows, and what was understood of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import ImageColor

from updiff.common.pixels import Box
from updiff.common.plan import Plan, PlanReader
from updiff.errors import InputError

AREAS = {
    "clear": "to clear",
    "protect": "protected",
    "boundary": "inside the boundary",
}


@dataclass(frozen=True)
class Layer:
    """A `PlanReader` that can say what it holds."""

    read: PlanReader
    kinds: Sequence[str]
    holds: list[str]  # such as "180 m of street"
    notes: list[str] = field(default_factory=list)  # what was assumed, or left out

    def __call__(self, box: Box) -> Plan:
        return self.read(box)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_words(kind: str, areas: np.ndarray) -> str:
    """Shapes of one kind, from the square metres of each."""
    if kind != "building":
        return f"{areas.sum():,.0f} m² {AREAS.get(kind, f'of {kind}')}"
    largest = f" (largest {areas.max():,.0f} m²)" if len(areas) else ""
    return counted(len(areas), kind) + largest


def empty(kind: str, notes: list[str]) -> Layer:
    def read(box: Box) -> Plan:
        return Plan({kind: np.zeros([span.stop - span.start for span in box], bool)})

    return Layer(read, [kind], [in_words(kind, np.zeros(0))], notes)


def roof_colour(text: str, name: str = "roof") -> np.ndarray:
    """As RGBA bytes."""
    try:
        return np.array([*ImageColor.getrgb(text.strip())[:3], 255], np.uint8)
    except ValueError, OverflowError:
        raise InputError(f"{name}: {text!r} is not a CSS colour") from None
