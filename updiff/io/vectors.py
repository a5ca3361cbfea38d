"""A GeoJSON plan, brought onto the grid of a georeferenced site."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import features, warp
from rasterio.crs import CRS
from rasterio.errors import CRSError

from updiff.common.pixels import Box
from updiff.common.plan import Plan, PlanReader
from updiff.errors import InputError
from updiff.io.extents import DEGREES, corners, extent, missed, overlapping
from updiff.io.rasters import Raster, gdal, window_of

MAX_GEOJSON = 100 * 2**20  # bytes

Polygon = list[np.ndarray]  # an outline, then its holes


def polygons_in(item: dict[str, Any] | None, path: Path) -> Iterator[Polygon]:
    if item is None:  # a feature may have no geometry
        return
    kind = item["type"]
    if kind in ("Polygon", "MultiPolygon"):
        for rings in [item["coordinates"]] if kind == "Polygon" else item["coordinates"]:
            if rings:
                yield [np.array([point[:2] for point in ring], float) for ring in rings]
    elif kind == "Feature":
        yield from polygons_in(item["geometry"], path)
    elif kind in ("FeatureCollection", "GeometryCollection"):
        for member in item["features" if kind == "FeatureCollection" else "geometries"]:
            yield from polygons_in(member, path)
    else:
        raise InputError(f"{path}: holds a {kind}, but a footprint is a Polygon or MultiPolygon")


def named_crs(document: dict[str, Any], path: Path) -> CRS:
    """By its code alone: GDAL would fetch a name that is a URL."""
    name = document["crs"]["properties"]["name"] if document.get("crs") else "CRS84"
    if name.upper().endswith("CRS84"):
        return DEGREES
    if code := re.search(r"(EPSG|ESRI)\b.*?(\d+)$", name.upper()):
        return CRS.from_authority(*code.groups())
    raise InputError(f"{path}: its crs, {name!r}, is not an EPSG code")


def read_geojson(path: Path) -> tuple[list[Polygon], CRS]:
    if path.stat().st_size > MAX_GEOJSON:
        raise InputError(f"{path}: larger than the limit of {MAX_GEOJSON >> 20} MiB")
    try:
        document = json.loads(path.read_bytes())
        polygons, crs = list(polygons_in(document, path)), named_crs(document, path)
        for ring in (ring for polygon in polygons for ring in polygon):
            if len(ring) < 3 or ring.shape[1] != 2 or not np.isfinite(ring).all():
                raise InputError(f"{path}: a polygon needs three or more points of two numbers")
            if crs.is_geographic and (abs(ring) > (360, 90)).any():
                raise InputError(
                    f"{path}: {tuple(ring[0].tolist())} is no longitude and latitude; "
                    "name the file's system in a `crs` member"
                )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, CRSError, RecursionError) as error:
        raise InputError(f"{path}: not valid GeoJSON ({type(error).__name__}: {error})") from error
    return polygons, crs


def vector_plan(path: Path, site: Raster) -> PlanReader:
    if not site.dataset.crs:
        raise InputError(f"{site.path}: has no CRS, so {path} cannot be placed on it")
    polygons, crs = read_geojson(path)
    grid = site.dataset
    own_extents = np.array([extent(polygon[0]) for polygon in polygons]).reshape(-1, 4)
    with gdal(path):
        # Those far off are dropped first: the site's projection may not even reach them.
        nearby = np.array(warp.transform_bounds(grid.crs, crs, *extent(corners(grid))))
        shapes = [
            warp.transform_geom(
                crs, grid.crs, {"type": "Polygon", "coordinates": [[*r, r[0]] for r in polygons[i]]}
            )
            for i in np.flatnonzero(overlapping(own_extents, nearby))
        ]
    extents = np.array([features.bounds(shape) for shape in shapes]).reshape(-1, 4)
    if polygons and not overlapping(extents, extent(corners(grid))).any():
        raise missed(path, crs, extent(own_extents.reshape(-1, 2)), site)

    def read(box: Box) -> Plan:
        window = window_of(box)
        burnt = np.zeros((window.height, window.width), np.uint8)
        inside = [
            shapes[i] for i in np.flatnonzero(overlapping(extents, extent(corners(grid, box))))
        ]
        if inside:
            features.rasterize(inside, out=burnt, transform=grid.window_transform(window))
        return Plan.of_buildings(burnt.view(bool))

    return read
