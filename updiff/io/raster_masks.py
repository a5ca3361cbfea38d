"""A mask of any size and on any grid, as the outlines of its marks."""

import numpy as np
import shapely
from rasterio import Affine, features

from updiff.errors import InputError
from updiff.io import images
from updiff.io.drawings import BLOCK, Drawing
from updiff.io.layers import Layer, empty
from updiff.io.masks import marked_blocks
from updiff.io.placing import Ground, moved
from updiff.io.rasters import gdal
from updiff.io.shapes import MAX_SHAPES, Shape, shapes_plan
from updiff.io.site import Site


def outlines(drawing: Drawing, background: str) -> np.ndarray:
    """In pixels."""
    found = []
    for (rows, columns), marks in marked_blocks(drawing, background):
        if marks.any():
            at = Affine.translation(columns.start, rows.start)
            with gdal(drawing.name):
                traced = features.shapes(marks.astype(np.uint8), marks.copy(), transform=at)
                found += [shapely.geometry.shape(outline) for outline, _ in traced]
        if len(found) > MAX_SHAPES:
            raise InputError(f"{drawing.name}: has more than the limit of {MAX_SHAPES:,} marks")
    pieces = np.array(found, object)
    cut = (shapely.bounds(pieces).reshape(-1, 4) % BLOCK == 0).any(axis=1)
    return np.concatenate([pieces[~cut], shapely.get_parts(shapely.union_all(pieces[cut]))])


def mask_shapes(drawing: Drawing, background: str, kind: str, site: Site) -> list[Shape]:
    ground, raster = Ground(site), drawing.raster
    if raster and raster.placed and ground.placed and (ground.crs or not raster.crs):
        crs, grid = raster.crs, raster.dataset.transform
    else:
        images.check_same_size([(site.name, site.shape), (drawing.name, drawing.shape)])
        crs, grid = None, ground.grid
    sheet = moved(shapely.box(0, 0, *drawing.shape[::-1]), grid)
    if not ground.outline.intersects(ground.place(np.array([sheet]), crs, drawing.name)[0]):
        raise ground.missed(drawing.name, crs, sheet.bounds)
    return [Shape(mark, kind, crs=crs) for mark in moved(outlines(drawing, background), grid)]


def raster_plan(drawing: Drawing, background: str, kind: str, site: Site) -> Layer:
    shapes = mask_shapes(drawing, background, kind, site)
    return shapes_plan(shapes, site, drawing.name) if shapes else empty(kind, [])
