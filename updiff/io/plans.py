"""Which reader a plan file goes to. Those of georeferenced files need rasterio, an extra."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageColor

from updiff.common.pixels import Box
from updiff.common.plan import Plan, PlanReader
from updiff.config import KINDS
from updiff.errors import InputError
from updiff.io import images
from updiff.io.masks import read_mask
from updiff.io.site import Site, is_georeferenced


@dataclass(frozen=True)
class PlanSources:
    """What a plan is read from: the options of sample.py, and the keywords of `predict`."""

    change: images.Source | None = None
    street: images.Source | None = None
    water: images.Source | None = None
    trees: images.Source | None = None
    clear: images.Source | None = None
    protect: images.Source | None = None
    boundary: images.Source | None = None
    roof: str | None = None  # a CSS colour

    @property
    def layers(self) -> dict[str, images.Source]:
        """Those that are given, by the kind that each stands for."""
        sources = {"building": self.change} | {
            kind: getattr(self, kind) for kind in (*KINDS[1:], "protect", "boundary")
        }
        return {kind: source for kind, source in sources.items() if source is not None}


def open_plan(sources: PlanSources, site: Site) -> PlanReader:
    if not sources.layers.keys() & KINDS:
        raise InputError("a plan needs at least one of change, street, water, trees and clear")
    layers = {kind: open_layer(source, site) for kind, source in sources.layers.items()}
    try:
        colour = np.array([*ImageColor.getrgb(sources.roof or "black")[:3], 255], np.uint8)
    except (ValueError, OverflowError):
        raise InputError(f"roof: {sources.roof!r} is not a CSS colour") from None

    def read(box: Box) -> Plan:
        plan = Plan({kind: layer(box).marked for kind, layer in layers.items()})
        roofs = plan.masks.get("building", plan.blank)
        return Plan(plan.masks, roofs[..., None] * colour) if sources.roof else plan

    return read


def open_layer(source: images.Source, site: Site) -> PlanReader:
    if images.has_suffix(source, images.GEOJSON):
        if not site.raster:
            raise InputError(
                f"{source}: a GeoJSON plan needs a GeoTIFF for its site, and "
                f"{site.name} has no coordinate system"
            )
        from updiff.io.vectors import vector_plan

        return vector_plan(Path(str(source)), site.raster)
    if site.raster and site.raster.dataset.crs and is_georeferenced(source):
        from updiff.io.raster_masks import raster_plan
        from updiff.io.rasters import open_tiff

        if open_tiff(Path(str(source))).crs:
            return raster_plan(Path(str(source)), site.raster)
    mask = read_mask(source)
    images.check_same_size([(site.name, site.shape), (source, mask.shape)])
    return Plan.of_buildings(mask).crop
