"""From a layer's own coordinates to metres across and down from its site's top left corner."""

from typing import Any

import numpy as np
import shapely
from rasterio import Affine, warp
from rasterio.crs import CRS

from updiff.errors import InputError
from updiff.io.rasters import gdal, is_on_earth
from updiff.io.site import Site

DEGREES = CRS.from_epsg(4326)  # rasterio and pyogrio always put longitude first
CHUNK = 10_000  # shapes that are transformed at once


def moved(shapes: Any, transform: Affine) -> Any:
    a, b, c, d, e, f = transform[:6]
    return shapely.transform(shapes, lambda points: points @ [[a, d], [b, e]] + (c, f))


class Ground:
    """A site's place. Without georeferencing, x is metres rightwards and y is metres upwards."""

    def __init__(self, site: Site) -> None:
        assert site.pixel_size, "open_plan gives every site one"
        (down, across), (height, width) = site.pixel_size, site.shape
        self.name, self.down, self.across = site.name, down, across
        self.outline = shapely.box(0, 0, width * across, height * down)
        self.crs, self.placed, self.grid = None, False, Affine.scale(across, -down)
        if site.raster and site.raster.placed:
            self.crs, self.placed, self.grid = site.raster.crs, True, site.raster.dataset.transform
        self.bounds = moved(shapely.box(0, 0, width, height), self.grid).bounds

    def place(self, shapes: np.ndarray, crs: CRS | None, name: str) -> np.ndarray:
        """Those far off become None: the site's projection may not even reach them."""
        if is_on_earth(crs) and not is_on_earth(self.crs):
            raise InputError(
                f"{name}: a plan with a CRS needs a GeoTIFF or other georeferenced site, and "
                f"{self.name} has no place on Earth"
            )
        if is_on_earth(crs) and crs != self.crs:
            with gdal(name):
                shapes = self.reproject(shapes, crs)
        return moved(moved(shapes, ~self.grid), Affine.scale(self.across, self.down))

    def reproject(self, shapes: np.ndarray, crs: CRS) -> np.ndarray:
        def transform(points: np.ndarray) -> np.ndarray:
            return np.column_stack(warp.transform(crs, self.crs, *points.T))

        around = shapely.box(*self.bounds)
        around = around.buffer(around.length / 4)
        west, south, east, north = warp.transform_bounds(self.crs, crs, *around.bounds)
        west, east = (west, east) if west < east else (-180, 180)  # across the date line
        near = shapely.intersects(shapely.envelope(shapes), shapely.box(west, south, east, north))
        result, indices = np.full(len(shapes), None), np.flatnonzero(near)
        for start in range(0, len(indices), CHUNK):
            chunk = indices[start : start + CHUNK]
            result[chunk] = shapely.transform(shapes[chunk], transform)
        return result

    def missed(self, name: str, crs: CRS | None, bounds: Any) -> InputError:
        def described(system: CRS | None, box: Any) -> str:
            if not is_on_earth(crs):
                return "x {0:.1f} to {2:.1f}, y {1:.1f} to {3:.1f}".format(*box)
            box = warp.transform_bounds(system, DEGREES, *box)
            return "longitude {0:.5f} to {2:.5f}, latitude {1:.5f} to {3:.5f}".format(*box)

        with gdal(name):
            plan, site = described(crs, bounds), described(self.crs, self.bounds)
        remedy = "" if crs or not self.crs else "; name the file's system, since it gives none"
        return InputError(f"{name}: the plan ({plan}) misses the site ({site}){remedy}")
