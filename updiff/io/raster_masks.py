"""A georeferenced mask on any grid, brought onto its site's."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rasterio import warp
from rasterio.vrt import WarpedVRT

from updiff.common.pixels import Box, spans
from updiff.common.plan import Plan, PlanReader
from updiff.io import brightness, masks
from updiff.io.extents import corners, extent, missed, overlapping
from updiff.io.rasters import Raster, gdal, open_tiff, thinned, window_of


def raster_plan(path: Path, site: Raster) -> PlanReader:
    source, grid = open_tiff(path), site.dataset

    coloured = source.count in (2, 3, 4) and source.dtypes[0] == "uint8"

    def picture(values: np.ndarray) -> Image.Image:
        return Image.fromarray(np.moveaxis(values, 0, -1))

    layer = coloured and masks.is_layer(picture(thinned(source, source.indexes).filled(0)))

    def ink(dataset: Any, box: Box) -> np.ndarray:
        with gdal(path):
            values = dataset.read(window=window_of(box), masked=True).filled(0)
        if source.colorinterp[0].name == "palette":
            table = source.colormap(1)
            return (np.array([table[i][:3] for i in range(len(table))]) @ brightness.LUMA)[
                values[0]
            ]
        return masks.ink(picture(values), layer) if coloured else np.nan_to_num(values.max(axis=0))

    # One threshold for all windows, from the block with the strongest mark.
    down, across = (spans(side, 4096, 0) for side in source.shape)
    peaks = [(float(ink(source, (r, c)).max()), (r, c)) for r in down for c in across]
    peak, strongest = max(peaks, key=lambda found: found[0])
    masks.marked(ink(source, strongest), str(path))
    with gdal(path):
        aligned = WarpedVRT(
            source, crs=grid.crs, transform=grid.transform, width=grid.width, height=grid.height
        )
        bounds = extent(corners(source))
        nearby = np.array(warp.transform_bounds(grid.crs, source.crs, *extent(corners(grid))))
    if not overlapping(bounds, nearby):
        raise missed(path, source.crs, bounds, site)
    return lambda box: Plan.of_buildings(ink(aligned, box) > max(peak, 0) / 2)
