"""The page's shapes, to and from GeoJSON and shapely.

A shape has a `kind`, a `form` (point, line or area), `rings` of points in metres across and down
from the site's top left corner, and perhaps a `width` or a `roof`.
"""

import json
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, warp

from updiff.config import KINDS
from updiff.errors import InputError
from updiff.io.placing import DEGREES, Ground, moved
from updiff.io.rasters import gdal, is_on_earth
from updiff.io.shapes import Shape, close_outlines, on_ground, single_parts
from updiff.io.vectors import LIMITS

Drawn = dict[str, Any]
FORMS = ("point", "line", "area")
SETTINGS = "updiff"  # the member of a saved plan that has its seed and its pixel size
# Without this, a plan of a single tree on a plain image would be taken for degrees.
LOCAL = {"type": "name", "properties": {"name": 'LOCAL_CS["The site",UNIT["metre",1]]'}}


def geometry_of(drawn: Drawn) -> Any:
    try:
        outer, *holes = (np.array(ring, float) for ring in drawn["rings"])
        if drawn["kind"] in KINDS + LIMITS and all(np.isfinite(r).all() for r in (outer, *holes)):
            if drawn["form"] == "area":
                return shapely.Polygon(outer, holes)
            return shapely.LineString(outer) if drawn["form"] == "line" else shapely.Point(outer[0])
    except LookupError, TypeError, ValueError, shapely.errors.ShapelyError:
        pass
    raise InputError("the plan has a shape that cannot be read")


def to_geojson(shapes: list[Drawn], ground: Ground, settings: dict[str, object]) -> str:
    """In longitude and latitude, or in the site's own units if it has no place on Earth."""

    def in_degrees(points: np.ndarray) -> np.ndarray:
        return np.column_stack(warp.transform(ground.crs, DEGREES, *points.T))

    metres = np.array([geometry_of(drawn) for drawn in shapes], object)
    placed = moved(moved(metres, ~Affine.scale(ground.across, ground.down)), ground.grid)
    if is_on_earth(ground.crs) and shapes:
        with gdal("the plan"):
            placed = shapely.transform(placed, in_degrees)
    features = [
        {
            "type": "Feature",
            "properties": {key: drawn[key] for key in ("kind", "width", "roof") if drawn.get(key)},
            "geometry": shapely.geometry.mapping(geometry),
        }
        for drawn, geometry in zip(shapes, placed, strict=True)
    ]
    crs = {} if is_on_earth(ground.crs) else {"crs": LOCAL}
    return json.dumps(
        {"type": "FeatureCollection", **crs, SETTINGS: settings, "features": features}
    )


def to_drawn(shapes: list[Shape], ground: Ground, name: str) -> list[Drawn]:
    """A file's shapes, in single parts and to the millimetre."""
    parts, owners = single_parts(on_ground(shapes, ground, name))
    close_outlines(parts, np.array([shapes[owner].kind for owner in owners], object))
    drawn = []
    for part, owner in zip(parts, owners, strict=True):
        shape, form = shapes[owner], FORMS[shapely.get_dimensions(part)]
        rings = [ring.coords[:-1] for ring in shapely.get_rings(part)] or [part.coords]
        points = [np.round(np.array(ring), 3).tolist() for ring in rings]
        details = {key: value for key in ("width", "roof") if (value := getattr(shape, key))}
        drawn.append({"kind": shape.kind, "form": form, "rings": points, **details})
    return drawn
