"""Labelled photographs to learn from: both dates of a data set, or a planner's own orthophotos."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from updiff.common.pixels import resize, spans
from updiff.config import Settings
from updiff.errors import InputError
from updiff.inference.cover import CLASSES, OPEN, CoverNet
from updiff.inference.region import distance
from updiff.inference.windows import scale_of
from updiff.io import images
from updiff.io.datasets import Scene
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import open_site
from updiff.planner.labels import corrected
from updiff.planner.views import Photo

MAX_PIXELS = 10**9  # at the model's scale. Each takes about 5 bytes, and twice that while loading
PIECE = 768  # an orthophoto is cut into squares of this side
HALF_STREET = 20  # pixels


def stored_cover(photo: Path, shape: tuple[int, ...]) -> np.ndarray | None:
    """The labels of `A/name.jpg`, if there is a `cover_A/name.png`."""
    path = photo.parent.with_name(f"cover_{photo.parent.name}") / f"{photo.stem}.png"
    if not path.exists():
        return None
    with images.opened(path) as image:
        cover = np.array(image)
    if cover.shape != shape[:2] or cover.max() >= len(CLASSES):
        raise InputError(f"{path}: land cover has its photograph's size, and one band of 0 to 4")
    return cover.astype(np.uint8)


def scene_photos(scenes: list[Scene], net: CoverNet | None) -> Iterator[Photo]:
    """Land cover comes from the data set if it has it, and else from `net`."""

    def cover_of(path: Path, pixels: np.ndarray) -> np.ndarray:
        if (cover := stored_cover(path, pixels.shape)) is not None:
            return cover
        if net is None:
            raise InputError(f"{path}: has no labels in a folder cover_{path.parent.name}")
        return net.label(pixels)

    def both_dates(scene: Scene) -> list[Photo]:
        site, post, _ = scene.read()
        before, after = cover_of(scene.site, site), cover_of(scene.post, post)
        return [Photo(site, corrected(before, site)), Photo(post, corrected(after, post), True)]

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(scenes), 16):  # so that the limit stops it in time
            for pair in pool.map(both_dates, scenes[start : start + 16]):
                yield from pair


def with_layers(cover: np.ndarray, masks: dict[str, np.ndarray]) -> np.ndarray:
    """The user's own masks in the place of what the network found of those kinds."""
    result = cover.copy()
    for kind in ("trees", "water", "street", "building"):  # each covers those before it
        if kind in masks:
            label, mask = CLASSES.index(kind), masks[kind]
            if kind == "street":  # which may be centre lines: the paving found beside them stays
                mask = mask | (cover == label) & (distance(mask) < HALF_STREET)
            result[result == label] = OPEN
            result[mask] = label
    return result


def site_photos(
    path: Path, layers: PlanSources, pixel_size: float | None, config: Settings, net: CoverNet
) -> Iterator[Photo]:
    """An orthophoto at the model's scale. Squares with no-data in them are left out."""
    site = open_site(path, pixel_size)
    scale, plan = scale_of(site, config), open_plan(layers, site) if layers.layers else None
    sides = (spans(side, round(PIECE / s), 0) for side, s in zip(site.shape, scale, strict=True))
    for rows, columns in product(*sides):
        box = rows, columns
        photo = site.photo(box)
        if (photo != site.filled(box)).any(axis=-1).mean() > 0.02:
            continue
        shape = np.maximum(photo.shape[:2] * scale, 1).round().astype(int).tolist()
        photo = resize(photo, shape)
        cover = with_layers(net.label(photo), plan(box).resize(shape).masks if plan else {})
        yield Photo(photo, corrected(cover, photo))


def layers_of_each(sites: list[Path], layers: dict[str, list[Path]]) -> list[PlanSources]:
    """A layer is one file for all the sites, or one for each, in the same order."""
    each = [PlanSources()] * len(sites)
    for option, paths in layers.items():
        if len(paths) not in (1, len(sites)):
            raise InputError(
                f"--{option} has {len(paths)} files and --site has {len(sites)}; give one file "
                "for all, or one for each"
            )
        files = paths * (len(sites) // len(paths))
        each = [replace(x, **{option: path}) for x, path in zip(each, files, strict=True)]  # type: ignore[arg-type]
    return each


def within_limit(photos: Iterable[Photo]) -> Iterator[Photo]:
    total = 0
    for photo in photos:
        if (total := total + photo.cover.size) > MAX_PIXELS:
            raise InputError(f"the photographs are past the limit of {MAX_PIXELS:,} pixels in all")
        yield photo
    if not total:
        raise InputError("no part of the photographs is free of no-data; crop them")
