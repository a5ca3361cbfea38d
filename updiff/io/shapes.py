"""Shapes with kinds, drawn onto the grid of a site. They need not come from a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features
from rasterio.crs import CRS

from updiff.common.pixels import Box
from updiff.common.plan import Plan
from updiff.errors import InputError
from updiff.io.layers import Layer, counted, in_words, roof_colour
from updiff.io.placing import Ground, moved
from updiff.io.rasters import gdal
from updiff.io.site import Site

MAX_SHAPES = 500_000
WIDTHS = {"street": 9.0, "trees": 8.0, "water": 4.0}  # metres, of a line or a tree's crown
POINT, LINE, AREA = range(3)


@dataclass(frozen=True, slots=True)
class Shape:
    geometry: Any  # shapely's
    kind: str  # one of KINDS, "protect" or "boundary"
    width: float | None = None  # metres
    roof: str | None = None  # a CSS colour
    guessed: bool = False  # whether it is a building only because nothing says otherwise
    crs: CRS | None = None  # None is the site's own


def single_parts(geometry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points, lines and polygons, and the index of the geometry that each is from."""
    owners = np.arange(len(geometry))
    while (shapely.get_type_id(geometry) > shapely.GeometryType.POLYGON).any():
        geometry, index = shapely.get_parts(geometry, return_index=True)
        owners = owners[index]
    real = ~(shapely.is_missing(geometry) | shapely.is_empty(geometry))
    return geometry[real], owners[real]


def close_outlines(parts: np.ndarray, kinds: np.ndarray) -> None:
    """Make a polygon of each closed line, unless it is a ring road."""
    lines = (shapely.get_num_points(parts) > 3) & (kinds != "street")
    for index in np.flatnonzero(lines):
        points = shapely.get_coordinates(parts[index])
        if np.hypot(*(points[0] - points[-1])) < 0.05:  # as near as a draughtsman snaps
            parts[index] = shapely.Polygon(points)


def check_forms(forms: np.ndarray, kinds: np.ndarray, name: str) -> None:
    lines, points = (forms == LINE) & ~np.isin(kinds, list(WIDTHS)), forms == POINT
    for wrong, what, option in (
        (lines, "an open line", "--street"),
        (points & (kinds != "trees"), "a point", "--trees"),
    ):
        if wrong.any():
            raise InputError(
                f"{name}: {what} cannot be read as {kinds[wrong][0]} ({wrong.sum()} found); give "
                f"such features as {option}, name their kind (--kind), or leave them out (--where)"
            )


def check_none_encloses(polygons: np.ndarray, guessed: np.ndarray, name: str) -> None:
    suspects = polygons[guessed]
    outer, inner = shapely.STRtree(shapely.point_on_surface(polygons)).query(suspects, "contains")
    smaller = shapely.area(polygons[inner]) < 0.9 * shapely.area(suspects[outer])
    outer, inner = (shapely.make_valid(p[smaller]) for p in (suspects[outer], polygons[inner]))
    enclosing = outer[shapely.area(shapely.intersection(outer, inner)) > 0.9 * shapely.area(inner)]
    if len(enclosing):
        raise InputError(
            f"{name}: a polygon of {enclosing[0].area:,.0f} m² encloses others; if it is the plot, "
            "give it as --boundary or with the kind 'boundary', and if not, say --kind building"
        )


def describe(parts: np.ndarray, kinds: np.ndarray) -> list[str]:
    forms, words = shapely.get_dimensions(parts), []
    for kind in dict.fromkeys(kinds):
        points, lines, areas = (parts[(kinds == kind) & (forms == form)] for form in range(3))
        words += [in_words(kind, shapely.area(areas))] * bool(len(areas))
        words += [f"{shapely.length(lines).sum():,.0f} m of {kind}"] * bool(len(lines))
        words += [counted(len(points), "tree")] * bool(len(points))
    return words


def burn(shapes: Any, like: np.ndarray, transform: Affine) -> np.ndarray:
    """`like`, with the value of each shape in the pixels whose centres it holds."""
    if shapes := list(shapes):
        with gdal("the plan"):
            features.rasterize(shapes, out=like, transform=transform)
    return like


def on_ground(shapes: Sequence[Shape], ground: Ground, name: str) -> np.ndarray:
    """Their geometry, in metres from the site's corner."""
    own, placed = np.array([s.geometry for s in shapes], object), np.full(len(shapes), None)
    for crs in {id(shape.crs): shape.crs for shape in shapes}.values():
        same = np.array([shape.crs is crs for shape in shapes])
        placed[same] = ground.place(own[same], crs, name)
    return placed


def shapes_plan(shapes: Sequence[Shape], site: Site, name: str = "the plan") -> Layer:
    """`site` must have a pixel size."""
    ground = Ground(site)
    parts, owners = single_parts(on_ground(shapes, ground, name))
    kinds = np.array([shape.kind for shape in shapes], object)[owners]
    close_outlines(parts, kinds)
    forms, drawn = shapely.get_dimensions(parts), parts.copy()
    widths = np.array([s.width or WIDTHS.get(s.kind, 1) for s in shapes])[owners]
    drawn[forms < AREA] = shapely.buffer(parts[forms < AREA], widths[forms < AREA] / 2)
    here = shapely.intersects(drawn, ground.outline)
    parts, owners, kinds, forms, drawn = (x[here] for x in (parts, owners, kinds, forms, drawn))
    given = list(dict.fromkeys(shape.kind for shape in shapes))
    # Without its boundary, or with nothing else, a plan would be built where it must not be.
    for group in ({"boundary"}, set(given) - {"boundary", "protect"} or {"protect"}):
        if (lost := [s for s in shapes if s.kind in group]) and not group & set(kinds):
            bounds = shapely.total_bounds([s.geometry for s in lost if s.crs is lost[0].crs])
            raise ground.missed(name, lost[0].crs, bounds)
    check_forms(forms, kinds, name)
    guessed = np.array([shape.guessed for shape in shapes], bool)[owners]
    if guessed.any():
        check_none_encloses(parts[forms == AREA], guessed[forms == AREA], name)

    roofs = [shapes[owner].roof if shapes[owner].kind == "building" else None for owner in owners]
    numbers = {roof: n for n, roof in enumerate(dict.fromkeys([None, *roofs]))}
    colours = [roof_colour(roof, f"{name}: roof") if roof else [0] * 4 for roof in numbers]
    palette, tree = np.array(colours, np.uint8), shapely.STRtree(drawn)

    def read(box: Box) -> Plan:
        (rows, columns), across, down = box, ground.across, ground.down
        size = rows.stop - rows.start, columns.stop - columns.start
        at = Affine(across, 0, columns.start * across, 0, down, rows.start * down)
        near = np.sort(tree.query(moved(shapely.box(0, 0, *size[::-1]), at)))
        masks = {
            kind: burn(drawn[near[kinds[near] == kind]], np.zeros(size, np.uint8), at).view(bool)
            for kind in given
        }
        if len(palette) == 1:
            return Plan(masks)
        coloured = ((drawn[i], numbers[roofs[i]]) for i in near if roofs[i])
        return Plan(masks, palette[burn(coloured, np.zeros(size, np.int32), at)])

    off = len(shapes) - len(set(owners))
    notes = [f"{counted(off, 'feature')} {'lies' if off == 1 else 'lie'} off the site"] * bool(off)
    return Layer(read, given, describe(parts, kinds), notes)
