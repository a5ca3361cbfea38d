"""Where a georeferenced plan lies, and whether that is on its site."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import warp
from rasterio.crs import CRS

from updiff.common.pixels import Box
from updiff.errors import InputError
from updiff.io.rasters import Raster

DEGREES = CRS.from_epsg(4326)  # rasterio always puts longitude first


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
