"""A whole plan, from its files. Vector and georeferenced ones need the `planner` extra."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from updiff.common.pixels import Box
from updiff.common.plan import Plan
from updiff.config import KINDS
from updiff.errors import InputError
from updiff.io import formats, images
from updiff.io.backgrounds import find_background
from updiff.io.drawings import open_drawing
from updiff.io.layers import Layer, in_words, roof_colour
from updiff.io.masks import whole_mask
from updiff.io.site import Site
lazy from updiff.io.raster_masks import raster_plan
lazy from updiff.io.tables import read_tables
lazy from updiff.io.vectors import Reading, vector_plan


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
    roof: str | None = None  # a CSS colour, for buildings that have none of their own
    kind: str | None = None  # the attribute that has the kinds; or "building", if all are
    where: str | None = None  # an SQL condition that chooses features
    background: str | None = None  # of masks: "black", "white" or "transparent"

    @property
    def layers(self) -> dict[str, images.Source]:
        """Those that are given, by the kind that each stands for."""
        sources = {"building": self.change} | {
            kind: getattr(self, kind) for kind in (*KINDS[1:], "protect", "boundary")
        }
        return {kind: source for kind, source in sources.items() if source is not None}


def mask_layer(source: images.Source, kind: str, background: str | None, site: Site) -> Layer:
    drawing = open_drawing(source)
    if not (drawing.raster and drawing.raster.placed):
        images.check_same_size([(site.name, site.shape), (source, drawing.shape)])
    background = background or find_background(drawing, sparse=kind in ("building", "street"))
    notes = [f"{Path(drawing.name).name} is drawn on white"] * (background == "white")
    if drawing.raster:
        formats.require(source, "shapely")
        layer = raster_plan(drawing, background, kind, site)
        return replace(layer, notes=layer.notes + notes)
    mask = whole_mask(drawing, background)
    areas = np.bincount(ndimage.label(mask)[0][mask])[1:] * np.prod(site.pixel_size or 0)
    return Layer(Plan({kind: mask}).crop, [kind], [in_words(kind, areas)], notes)


def vector_layers(paths: dict[str, Path], sources: PlanSources, site: Site) -> list[Layer]:
    formats.require(next(iter(paths.values())), "rasterio", "pyogrio", "shapely")
    where, field = sources.where, sources.kind and sources.kind.casefold()
    files = {kind: read_tables(path, where) for kind, path in paths.items()}
    tables = [table for file in files.values() for table in file if len(table.geometry)]
    if where and not any(table.chosen is not None and table.chosen.any() for table in tables):
        fields = sorted({name for table in tables for name in table.fields})
        raise InputError(f"--where {where!r} chooses no feature; the attributes are {fields}")
    layers = [vector_plan(files[k], Reading(paths[k], k, field), site) for k in paths]
    if whole := [repr(table.name) for table in tables if where and table.chosen is None]:
        layers[-1].notes.append(f"--where names no attribute of {', '.join(whole)}, so all is used")
    return layers


def open_plan(sources: PlanSources, site: Site, metres: float = 0.5) -> Layer:
    """`metres` is the size of the site's pixels, if the site does not know it."""
    site = replace(site, pixel_size=site.pixel_size or (metres, metres))
    colour = roof_colour(sources.roof) if sources.roof else None
    paths = {k: Path(str(file)) for k, file in sources.layers.items() if formats.is_vector(file)}
    if not paths and (sources.kind or sources.where):
        raise InputError("--kind and --where go with a vector file, and this plan has none")
    layers = vector_layers(paths, sources, site) if paths else []
    layers += [
        mask_layer(source, kind, sources.background, site)
        for kind, source in sources.layers.items()
        if kind not in paths
    ]
    kinds = list(dict.fromkeys(kind for layer in layers for kind in layer.kinds))
    if not set(kinds) & set(KINDS):
        raise InputError(
            "a plan needs at least one of change, street, water, trees and clear; this has "
            f"{' and '.join(kinds) or 'nothing'} (if those are buildings, say --kind building)"
        )

    def read(box: Box) -> Plan:
        size, plans = [span.stop - span.start for span in box], [layer(box) for layer in layers]
        masks = {kind: np.zeros(size, bool) for kind in kinds}
        for plan in plans:
            for kind, mask in plan.masks.items():
                masks[kind] |= mask
        roof = next((plan.roof for plan in plans if plan.roof is not None), None)
        if colour is not None and "building" in masks:
            rest = masks["building"][..., None] * colour
            roof = rest if roof is None else np.where(roof[..., 3:], roof, rest)
        return Plan(masks, roof)

    holds = [words for layer in layers for words in layer.holds]
    return Layer(read, kinds, holds, [note for layer in layers for note in layer.notes])
