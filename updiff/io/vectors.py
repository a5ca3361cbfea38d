"""A vector file as a plan: which of its features count, and the kind of each."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from updiff.config import KINDS
from updiff.errors import InputError
from updiff.io.kinds import OTHER, kind_named, kinds_in, tagged
from updiff.io.layers import Layer, counted, empty
from updiff.io.placing import Ground
from updiff.io.shapes import Shape, shapes_plan
from updiff.io.site import Site
from updiff.io.tables import Table

LIMITS = ("protect", "boundary")
MAX_WIDTH = 200  # metres


@dataclass(frozen=True)
class Reading:
    """How the features of one file get their kinds."""

    path: Path
    option: str  # the kind that the file was given as; for --change, "building"
    field: str | None  # --kind

    def unknown(self, what: str) -> InputError:
        return InputError(
            f"{self.path}: {what} is none of the kinds ({', '.join(KINDS + LIMITS)}); name the "
            "attribute that has them (--kind FIELD), leave it out (--where), or say --kind building"
        )

    def kind(self, attributes: dict[str, str], layer: str) -> tuple[str, bool]:
        """A feature's kind, and whether that is a guess."""
        if self.option != "building" or self.field == "building":
            return self.option, False
        field = self.field or "kind"
        if value := attributes.get(field):
            found = kind_named(value) or OTHER, f"{field}={value}"
        else:
            found = tagged(attributes) or ("", "")
        if found[0] == OTHER:
            raise self.unknown(repr(found[1]))
        if found[0]:
            return found[0], False
        layer = attributes.get("layer", layer)  # a DXF has one table, with this field
        mentioned = kinds_in(layer)[0]
        if (kind := kind_named(layer)) not in (None, OTHER, "building"):
            return str(kind), False
        if mentioned - {"building"} and mentioned != {"building", "boundary"}:
            options = "".join(f"--{kind}, " for kind in sorted(mentioned - {"building", OTHER}))
            raise InputError(
                f"{self.path}: the layer {layer!r} may hold other things than buildings; settle "
                f"it with {options}--kind FIELD, --where or --kind building"
            )
        for field, value in attributes.items():
            if kind_named(value) not in (None, "building") and not field.startswith("roof"):
                raise InputError(
                    f"{self.path}: {value!r} in the attribute {field!r} is no building; say "
                    f"--kind {field} to read it, or --kind building if all are buildings"
                )
        return "building", True

    def width(self, attributes: dict[str, str]) -> float | None:
        text = attributes.get("width", "0")
        number = re.fullmatch(r"(\d+(?:\.\d+|,\d\d?)?(?:e[+-]?\d+)?) ?m?", text, re.IGNORECASE)
        if not number or (metres := float(number[1].replace(",", "."))) > MAX_WIDTH:
            raise InputError(f"{self.path}: the width {text!r} is not metres, up to {MAX_WIDTH}")
        return metres or None

    def shape(self, table: Table, index: int, crs: CRS | None) -> Shape:
        geometry, attributes = table.geometry[index], table.attributes(index)
        kind, guessed = self.kind(attributes, table.name)
        wide = kind in ("street", "trees", "water") and "Polygon" not in geometry.geom_type
        width = self.width(attributes) if wide else None
        roof = attributes.get("roof") if kind == "building" else None
        return Shape(geometry, kind, width, roof, guessed, crs)

    def is_limit(self, table: Table, index: int) -> bool:
        try:
            return self.kind(table.attributes(index), table.name)[0] in LIMITS
        except InputError:
            return False

    def chosen(self, table: Table) -> np.ndarray:
        """A boundary that has no phase holds in every phase."""
        if table.chosen is None or table.rejected is None:
            return np.ones(len(table.geometry), bool)
        chosen = table.chosen.copy()
        for index in np.flatnonzero(~chosen & ~table.rejected).tolist():
            chosen[index] = self.is_limit(table, index)
        return chosen

    def check(self, tables: list[Table]) -> None:
        """Refuse a file that does not go with the options that it was given."""
        fields = sorted({field for table in tables for field in table.fields})
        if self.option == "building" and self.field not in (None, "building", *fields):
            raise InputError(
                f"{self.path}: has no attribute {self.field!r} for --kind, only {fields}"
            )
        if self.option == "building":
            return
        named = set()
        for table in tables:
            names = table.fields.get(self.field or "kind", table.fields.get("layer", table.name))
            chosen = self.chosen(table)
            named |= {kind_named(str(n)) for n in np.broadcast_to(names, chosen.shape)[chosen]}
        if self.option in named and named - {self.option, None}:
            raise InputError(
                f"{self.path}: holds other kinds than {self.option}; give it as --change, which "
                "reads them all, or choose with --where"
            )


def system_of(table: Table, path: Path, ground: Ground) -> CRS | None:
    """GDAL says degrees of any GeoJSON that names no CRS, whatever its numbers are."""
    if table.crs and table.crs.is_geographic and shapely.get_num_coordinates(table.geometry).any():
        west, south, east, north = shapely.total_bounds(table.geometry)
        if max(-west, east) > 360 or max(-south, north) > 90:
            return None
        if (
            not ground.crs
            and path.suffix.lower().endswith("json")
            and east - west + north - south > 2
        ):
            return None
    return table.crs


def vector_plan(tables: list[Table], reading: Reading, site: Site) -> Layer:
    reading.check(tables)
    path, ground, shapes, notes = reading.path, Ground(site), [], []
    blank = dropped = 0
    for table in tables:
        chosen, crs = reading.chosen(table), system_of(table, path, ground)
        real = shapely.get_num_coordinates(table.geometry) > 0
        shapes += [
            reading.shape(table, index, crs) for index in np.flatnonzero(chosen & real).tolist()
        ]
        blank, dropped = blank + (chosen & ~real).sum(), dropped + (~chosen).sum()
    if any(shape.crs is None for shape in shapes):
        taken = "the site's is taken" if ground.placed else "it is in metres from the top left"
        notes.append(f"{path.name} has no CRS, so {taken}")
    notes += [f"{counted(blank, 'feature')} with no shape"] * bool(blank)
    notes += [f"--where leaves out {counted(dropped, 'feature')}"] * bool(dropped)
    layer = shapes_plan(shapes, site, str(path))
    return replace(layer, notes=layer.notes + notes) if shapes else empty(reading.option, notes)
