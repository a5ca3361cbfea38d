"""Files that are opened on the page: whether they are a site or a plan, and a plan's shapes."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from updiff.errors import InputError
from updiff.io import formats
from updiff.io.backgrounds import EitherWayRound, find_background
from updiff.io.drawings import open_drawing
from updiff.io.layers import roof_colour
from updiff.io.masks import marked_blocks
from updiff.io.placing import Ground
from updiff.io.plans import PlanSources, mask_layer, vector_layers
from updiff.io.raster_masks import mask_shapes
from updiff.io.shapes import Shape, on_ground
from updiff.io.site import Site
from updiff.io.tables import read_tables
from updiff.io.vectors import Reading, system_of
from updiff.page.shapes import SETTINGS, Drawn, to_drawn

MAX_SHAPES = 20_000  # what a browser draws at ease
COMPANIONS = (".prj", ".xml", ".msk", ".wld", ".tab", ".dbf", ".shx", ".cpg", ".qix", ".ovr")


def unpack(body: bytes, listing: list[Any], folder: Path) -> Path:
    """Write the files that `listing` gives the names and sizes of. Returns the main one."""
    folder.mkdir()
    start, paths = 0, []
    try:
        for name, size in listing:
            paths.append(folder / Path(name).name)
            paths[-1].write_bytes(body[start : (start := start + size)])
    except TypeError, ValueError, IsADirectoryError:
        raise InputError("the request is not one that the page makes") from None
    # A world file's ending is its image's with a w, as in .pgw.
    main = [path for path in paths if not path.name.lower().endswith((*COMPANIONS, "w"))] or paths
    if len(main) != 1:
        raise InputError("open one site or plan at a time, with any files that belong to it")
    return main[0]


def is_vector(path: Path) -> bool:
    """By its name, since any other file that cannot be read is more likely a damaged image."""
    return path.suffix.lower() in formats.VECTORS and not is_raster_package(path)


def is_raster_package(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".gpkg" and bool(open_drawing(path))
    except InputError:
        return False


def is_mask(path: Path) -> bool:
    try:
        drawing = open_drawing(path)
        for _ in marked_blocks(drawing, find_background(drawing, sparse=True)):
            pass  # a photograph is refused at some block
    except InputError as error:
        return isinstance(error, EitherWayRound)
    return True


def saved_settings(source: object) -> tuple[int | None, float | None]:
    """The seed and any pixel size, if the page saved this plan."""
    path = Path(str(source))
    try:
        settings = json.loads(path.read_bytes())[SETTINGS] if path.suffix == ".geojson" else {}
        return abs(int(settings["seed"])), settings["metres"] and float(settings["metres"])
    except ValueError, LookupError, TypeError, OverflowError, RecursionError, OSError:
        return None, None


def vector_shapes(path: Path, kind: str, sources: PlanSources, site: Site) -> list[Shape]:
    vector_layers({kind: path}, sources, site)  # refuses whatever sample.py would
    reading, shapes = Reading(path, kind, sources.kind and sources.kind.casefold()), []
    for table in read_tables(path, sources.where):
        crs = system_of(table, path, Ground(site))
        chosen = reading.chosen(table).nonzero()[0].tolist()
        shapes += [reading.shape(table, index, crs) for index in chosen if table.geometry[index]]
    return shapes


def traced_shapes(path: Path, kind: str, sources: PlanSources, site: Site) -> list[Shape]:
    mask_layer(path, kind, sources.background, site)  # refuses whatever sample.py would
    drawing = open_drawing(path)
    background = sources.background or find_background(drawing, kind in ("building", "street"))
    return mask_shapes(drawing, background, kind, site)


def read_plan(sources: PlanSources, site: Site) -> tuple[list[Drawn], int]:
    """The shapes of all of a plan's files, and how many features are too far off to be placed."""
    drawn, far = [], 0
    for kind, source in sources.layers.items():
        path = Path(str(source))
        read = vector_shapes if formats.is_vector(path) else traced_shapes
        shapes = read(path, kind, sources, site)
        if len(shapes) > MAX_SHAPES:
            raise InputError(f"{path}: has more than the page's limit of {MAX_SHAPES:,} shapes")
        shapes = [with_roof(shape, sources.roof) for shape in shapes]
        far += sum(geometry is None for geometry in on_ground(shapes, Ground(site), str(path)))
        drawn += to_drawn(shapes, Ground(site), str(path))
    return drawn, far


def with_roof(shape: Shape, otherwise: str | None) -> Shape:
    """As #rrggbb, which is all that a browser's colour field takes."""
    if shape.kind != "building" or not (roof := shape.roof or otherwise):
        return shape
    return replace(shape, roof=f"#{roof_colour(roof)[:3].tobytes().hex()}")
