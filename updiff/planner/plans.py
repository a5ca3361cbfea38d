"""A plan, brought onto the grid of a georeferenced site: GeoJSON, or a raster on any grid."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rasterio import features, warp
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.vrt import WarpedVRT

from updiff import images, tiles
from updiff.errors import InputError
from updiff.planner.geotiff import Raster, gdal, open_tiff, thinned, window_of
from updiff.planner.site import Reader, is_georeferenced
from updiff.tiles import Box

DEGREES = CRS.from_epsg(4326)  # rasterio always puts longitude first
MAX_GEOJSON = 100 * 2**20  # bytes

Polygon = list[np.ndarray]  # an outline, then its holes


def extent(points: np.ndarray) -> np.ndarray:
    """Left, bottom, right and top."""
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def corners(dataset: Any, box: Box | None = None) -> np.ndarray:
    rows, columns = box or (slice(0, dataset.height), slice(0, dataset.width))
    down, across = [rows.start, rows.stop] * 2, [columns.start] * 2 + [columns.stop] * 2
    return np.array(dataset.xy(down, across, offset="ul")).T


def overlapping(extents: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(((extents[..., :2] < other[2:]) & (extents[..., 2:] > other[:2])).all(-1))


def missed(path: Path, crs: CRS, bounds: Sequence[float] | np.ndarray, site: Raster) -> InputError:
    def described(crs: CRS, bounds: Sequence[float] | np.ndarray) -> str:
        west, south, east, north = warp.transform_bounds(crs, DEGREES, *bounds)
        return f"longitude {west:.5f} to {east:.5f}, latitude {south:.5f} to {north:.5f}"

    return InputError(
        f"{path}: the plan ({described(crs, bounds)}) misses the site "
        f"({described(site.dataset.crs, extent(corners(site.dataset)))})"
    )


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


def vector_plan(path: Path, site: Raster) -> Reader:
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

    def read(box: Box) -> np.ndarray:
        window = window_of(box)
        burnt = np.zeros((window.height, window.width), np.uint8)
        inside = [
            shapes[i] for i in np.flatnonzero(overlapping(extents, extent(corners(grid, box))))
        ]
        if inside:
            features.rasterize(inside, out=burnt, transform=grid.window_transform(window))
        return burnt.view(bool)

    return read


def raster_plan(path: Path, site: Raster) -> Reader:
    source, grid = open_tiff(path), site.dataset

    coloured = source.count in (2, 3, 4) and source.dtypes[0] == "uint8"

    def picture(values: np.ndarray) -> Image.Image:
        return Image.fromarray(np.moveaxis(values, 0, -1))

    layer = coloured and images.is_layer(picture(thinned(source, source.indexes).filled(0)))

    def ink(dataset: Any, box: Box) -> np.ndarray:
        with gdal(path):
            values = dataset.read(window=window_of(box), masked=True).filled(0)
        if source.colorinterp[0].name == "palette":
            table = source.colormap(1)
            return (np.array([table[i][:3] for i in range(len(table))]) @ images.LUMA)[values[0]]
        return images.ink(picture(values), layer) if coloured else np.nan_to_num(values.max(axis=0))

    # One threshold for all windows, from the block with the strongest mark.
    down, across = (tiles.spans(side, 4096, 0) for side in source.shape)
    peaks = [(float(ink(source, (r, c)).max()), (r, c)) for r in down for c in across]
    peak, strongest = max(peaks, key=lambda found: found[0])
    images.marked(ink(source, strongest), str(path))
    with gdal(path):
        aligned = WarpedVRT(
            source, crs=grid.crs, transform=grid.transform, width=grid.width, height=grid.height
        )
        bounds = extent(corners(source))
        nearby = np.array(warp.transform_bounds(grid.crs, source.crs, *extent(corners(grid))))
    if not overlapping(bounds, nearby):
        raise missed(path, source.crs, bounds, site)
    return lambda box: ink(aligned, box) > max(peak, 0) / 2


def open_plan(change: images.Source, site: Raster) -> Reader:
    if images.has_suffix(change, images.GEOJSON):
        if not site.dataset.crs:
            raise InputError(f"{site.path}: has no CRS, so {change} cannot be placed on it")
        return vector_plan(Path(str(change)), site)
    if is_georeferenced(change) and site.dataset.crs and open_tiff(Path(str(change))).crs:
        return raster_plan(Path(str(change)), site)
    plan = images.read_change(change)
    images.check_same_size([(site.path, site.shape), (change, plan.shape)])
    return plan.__getitem__
