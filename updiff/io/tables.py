"""The features of any vector file that GDAL reads."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from updiff.errors import InputError
from updiff.io import offline
from updiff.io.layers import counted
from updiff.io.rasters import gdal, one_line
from updiff.io.shapes import MAX_SHAPES

MAX_BYTES = 256 * 2**20
OSM_TAG = re.compile(r'"(\w+)"=>"([^"]*)"')
JSON_SHAPE = re.compile(rb'"geometry"\s*:\s*\{')
JSON_EMPTY = re.compile(rb'"(?:coordinates|geometries)"\s*:\s*\[[\s\[]*\]')


@dataclass(frozen=True)
class Table:
    """One layer of a file."""

    name: str
    crs: CRS | None
    geometry: np.ndarray  # None for a feature that has none
    fields: dict[str, np.ndarray]  # by their names in lower case
    chosen: np.ndarray | None  # where --where is true; None if it names none of these fields
    rejected: np.ndarray | None  # where it is false, and not just unknown for want of a value

    def attributes(self, index: int) -> dict[str, str]:
        """Those of one feature that have a value, as text."""
        values = ((field, column[index]) for field, column in self.fields.items())
        texts = ((k, str(v).strip()) for k, v in values if v is not None)
        found = {field: text for field, text in texts if text.lower() not in ("", "nan")}
        return dict(OSM_TAG.findall(found.pop("other_tags", ""))) | found


@contextmanager
def ogr(path: Path) -> Iterator[list[warnings.WarningMessage]]:
    """pyogrio has a GDAL of its own. Yields what that warns of."""
    with gdal(path), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        before = {name: pyogrio.get_gdal_config_option(name) for name in offline.OPTIONS}
        pyogrio.set_gdal_config_options(offline.OPTIONS)
        try:
            yield warned
        except InputError:
            raise
        except (DataSourceError, DataLayerError, ValueError, shapely.errors.ShapelyError) as error:
            cause = one_line(error).replace(str(path.absolute()), path.name).split("; It might")[0]
            raise InputError(f"{path}: not valid as a plan ({cause})") from error
        finally:
            pyogrio.set_gdal_config_options(before)


def mentions(where: str, fields: list[str]) -> bool:
    names = "|".join([*map(re.escape, fields), "fid", r"ogr_\w+"])
    return bool(re.search(rf"(?<!\w)({names})(?!\w)", re.sub("'[^']*'", "", where), re.IGNORECASE))


def read_table(path: Path, layer: str, where: str | None) -> Table:
    def read(**options: Any) -> Any:
        return pyogrio.raw.read(path.absolute(), layer, return_fids=True, force_2d=True, **options)

    facts, ids, geometry, columns = read(datetime_as_string=True)
    if len(ids) > MAX_SHAPES:
        raise InputError(f"{path}: has more than the limit of {MAX_SHAPES:,} features")
    fields = dict(zip(map(str.casefold, facts["fields"]), columns, strict=True))
    chosen = rejected = None
    if where and len(ids) and mentions(where, list(facts["fields"])):
        try:
            chosen, rejected = (np.isin(ids, read(where=w)[1]) for w in (where, f"NOT ({where})"))
        except ValueError, DataLayerError:
            raise InputError(
                f"{path}: --where {where!r} is not a condition on its fields "
                f"({', '.join(facts['fields'])}); text goes in 'single quotes'"
            ) from None
    crs = CRS.from_user_input(facts["crs"]) if facts["crs"] else None
    shapes = shapely.from_wkb(geometry, on_invalid="fix")
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise InputError(f"{path}: has coordinates that are not numbers")
    return Table(layer, crs, shapes, fields, chosen, rejected)


def read_tables(path: Path, where: str | None) -> list[Table]:
    if not path.exists():  # GDAL would take it for a URL or a database
        raise InputError(f"{path}: No such file or directory")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    if path.suffix.lower() == ".shp":  # GDAL reads what is cut off as features with no shape
        with path.open("rb") as file:
            if 2 * int.from_bytes(file.read(28)[24:]) > path.stat().st_size:
                raise InputError(f"{path}: truncated")
    with ogr(path) as warned:
        layers = [name for name, form in pyogrio.list_layers(path.absolute()) if form]
        if not layers:
            raise InputError(f"{path}: has no layer of shapes")
        tables = [read_table(path, layer, where) for layer in layers]
    # GDAL passes over a shape that it cannot read, in GeoJSON without even a warning.
    points = shapely.get_num_coordinates(np.concatenate([table.geometry for table in tables]))
    lost = (points == 0).sum() if warned or not points.any() else 0
    if path.suffix.lower().endswith("json"):
        text = path.read_bytes()
        written = len(JSON_SHAPE.findall(text)) - len(JSON_EMPTY.findall(text))
        lost = max(lost, written - np.count_nonzero(points))
    if lost:
        raise InputError(f"{path}: not valid as a plan ({counted(lost, 'unreadable feature')})")
    return tables
