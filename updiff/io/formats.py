"""Which library reads a file: Pillow for a plain image, and GDAL for one that holds more."""

import importlib.util
import re
from pathlib import Path

from PIL import Image, TiffImagePlugin

from updiff.errors import InputError
from updiff.io import images
lazy from updiff.io.rasters import is_plain  # rasterio is optional

GEO_TAGS = {33922, 34264, 34735, 42113}  # a tie point, a transformation, a CRS, no-data
JPEG_2000 = b"\0\0\0\x0cjP"
GEO_BOXES = re.compile(rb"\xb1\x4b\xf8\xbd\x08\x3d|gml\.data")  # GeoJP2's and GMLJP2's
GEO_ELEMENTS = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|GeodataXform)")
RASTERS = (".img", ".ntf", ".ecw", ".sid")  # which Pillow does not know
VECTORS = (".geojson", ".json", ".shp", ".gpkg", ".kml", ".kmz", ".dxf", ".gml", ".fgb", ".zip")


def require(source: images.Source, *modules: str, doing: str = "reading this") -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise InputError(f'{source}: {doing} needs {module}: pip install ".[planner]"')


def is_known_to_pillow(path: Path) -> bool:
    try:
        with images.opened(path):
            return True
    except images.UnknownFormat:
        return False


def is_vector(source: images.Source) -> bool:
    if not isinstance(source, str | Path):
        return False
    if images.has_suffix(source, VECTORS) or Path(source).is_dir():
        return True
    raster = images.has_suffix(source, (*Image.registered_extensions(), *RASTERS))
    return not raster and not is_known_to_pillow(Path(source))


def has_sidecar(path: Path) -> bool:
    """Whether a file beside this one places or masks it. QGIS also leaves mere statistics."""
    ending = path.suffix[1:]
    worlds = ("wld", "tab", f"{ending}w", f"{ending[:1]}{ending[-1:]}w")
    names = [f"{path.stem}.{case(world)}" for world in worlds for case in (str.lower, str.upper)]
    notes = path.with_name(f"{path.name}.aux.xml")
    return any(path.with_name(name).is_file() for name in (*names, f"{path.name}.msk")) or (
        notes.is_file() and bool(GEO_ELEMENTS.search(notes.read_bytes()))
    )


def gdal_path(source: images.Source) -> Path | None:
    """The path of a raster that Pillow would not read in full."""
    if not isinstance(source, str | Path) or not (path := Path(source)).is_file():
        return None
    with path.open("rb") as file:
        start = file.read(2**16)
    tiff, jp2 = start[:4] in TiffImagePlugin.PREFIXES, start.startswith(JPEG_2000)
    installed = bool(importlib.util.find_spec("rasterio"))
    if has_sidecar(path) or (jp2 and (installed or GEO_BOXES.search(start))):
        needed = True
    elif tiff and installed:
        needed = not (is_plain(path) and is_known_to_pillow(path))
    elif not is_known_to_pillow(path):
        needed = tiff or images.has_suffix(path, (*RASTERS, ".gpkg"))
    else:
        with images.opened(path) as image:
            deep = installed and images.has_deep_colour(image)
            tags = Image.Image.getexif(image)
            needed = (tiff and bool(GEO_TAGS & tags.keys())) or (
                deep and tags.get(images.ORIENTATION, 1) == 1
            )
    if needed:
        require(path, "rasterio")
    return path if needed else None
