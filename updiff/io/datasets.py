"""Finding the scenes of a change-detection data set, in the layouts that people have."""

import hashlib
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from updiff.common.pixels import spans
from updiff.config import Settings
from updiff.errors import InputError
from updiff.io import images
from updiff.io.masks import read_mask
from updiff.io.photos import read_photo
from updiff.io.scenes import SUFFIXES, Scene, is_image

PAIRS = [
    pair.split("/")
    for pair in (
        "a/b",
        "time1/time2",
        "t1/t2",
        "before/after",
        "pre/post",
        "image1/image2",
        "im1/im2",
    )
]
LABELS = ("label", "labels", "out", "mask", "masks", "change_label", "change label", "cm", "label2")
KNOWN_FORMS = re.compile(
    r"a/(train|val|test)_\d+(/1024x1024|([_-]\d+)*/256x256|([_-]\d+)+/512x512)|time1/\d{5}/256x256"
)
PUBLISHED = 0.5  # metres to a pixel of LEVIR-CD and of SYSU-CD
MEMORY = 4 * 2**30  # bytes of scenes that a process holds at once
WINDOW = 1024  # pixels on a side of the scenes that a huge pair is cut into
STRIPS = {"train": (0, 0.7), "val": (0.7, 0.8), "test": (0.8, 1)}  # of a lone pair's width


class NoSuchSplit(InputError):
    pass


def read_pair(site: images.Source, plan: images.Source) -> tuple[np.ndarray, np.ndarray]:
    photo, mask = read_photo(site), read_mask(plan)
    images.check_same_size([(site, photo.shape), (plan, mask.shape)])
    return photo, mask


def subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}


def members(folder: Path) -> list[Path] | None:
    """The folders of earlier images, later images and labels, where `folder` has all three."""
    inside = subfolders(folder)
    for earlier, later in PAIRS:
        for label in LABELS:
            if {earlier, later, label} <= inside.keys():
                return [inside[earlier], inside[later], inside[label]]
    return None


def images_by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if is_image(path):
            if path.stem in found:
                raise InputError(f"{path}: {found[path.stem].name} has the same stem; keep one")
            found[path.stem] = path
    return found


def cut(scene: Scene, strip: tuple[float, float] = (0, 1)) -> list[Scene]:
    """Windows over a strip of a scene."""
    height, width = scene.shape
    left, right = (round(share * width) for share in strip)
    windows = (
        (rows.start, rows.stop, left + columns.start, left + columns.stop)
        for rows in spans(height, WINDOW, 0)
        for columns in spans(right - left, WINDOW, 0)
    )
    return [replace(scene, stem=f"{scene.stem}_{w[0]}_{w[2]}", window=w) for w in windows]


def is_huge(scene: Scene) -> bool:
    return math.prod(scene.shape) > images.MAX_PIXELS


def find_scenes(root: Path, split: str) -> list[Scene]:
    """A split is a folder of its own, a list in `list/`, or the start of the file names."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder")
    own_folder = subfolders(root).get(split.lower())
    folders = members(own_folder or root)
    if folders is None:
        raise (InputError if own_folder else NoSuchSplit)(
            f"{own_folder or root}: no {split} scenes; expected folders such as "
            f"{split}/A, {split}/B and {split}/label"
        )
    files = [images_by_stem(folder) for folder in folders]
    # SECOND has no change label, but its later land cover is white where nothing changed.
    background = "white" if (folders[1].name, folders[2].name) == ("im2", "label2") else None
    if all(len(member) == 1 for member in files):  # WHU-CD's three files differ in their names
        site, post, plan = (next(iter(member.values())) for member in files)
        lone = Scene(site.stem, site, post, plan, background=background)
        if (own_folder or split.lower() in STRIPS) and is_huge(lone):
            return cut(lone) if own_folder else cut(lone, STRIPS[split.lower()])
    stems = {stem for member in files for stem in member}
    listing = root / "list" / f"{split}.txt"
    if not own_folder and listing.exists():
        lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        names = [Path(line.strip()) for line in lines if line.strip()]
        stems = {name.stem if name.suffix.lower() in SUFFIXES else name.name for name in names}
    elif not own_folder:
        stems = {stem for stem in stems if stem.lower().startswith(split.lower())}
    if not stems:
        raise NoSuchSplit(
            f"{root}: no {split} scenes in a {split}/ folder, in list/{split}.txt, "
            f"or with names that start with '{split}'"
        )
    for folder, member in zip(folders, files, strict=True):
        if missing := sorted(stems - member.keys()):
            raise InputError(f"{folder}: no image for scene {missing[0]} ({len(missing)} missing)")
    before, after, labels = files
    scenes = (Scene(s, before[s], after[s], labels[s], None, background) for s in sorted(stems))
    return [part for scene in scenes for part in (cut(scene) if is_huge(scene) else [scene])]


def fingerprint(scenes: list[Scene]) -> str:
    """Tells data sets apart by their bytes, wherever they are stored."""
    digest = hashlib.sha256()
    for path in dict.fromkeys(p for s in scenes for p in (s.site, s.post, s.plan)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    digest.update("".join(str(scene.window) for scene in scenes if scene.window).encode())
    return digest.hexdigest()[:16]


def in_memory(scenes: list[Scene]) -> int:
    """How many of these may be held at once. A pixel is two colours and a label."""
    return max(1, MEMORY // (7 * max(math.prod(scene.shape) for scene in scenes)))


def known_size(scene: Scene) -> float | None:
    """That of LEVIR-CD, whole or cut up, and of SYSU-CD, by their names and shapes."""
    name = f"{scene.site.parent.name}/{scene.stem}/{scene.shape[0]}x{scene.shape[1]}".lower()
    return PUBLISHED if KNOWN_FORMS.fullmatch(name) else None


def agree(metres: float, other: float) -> bool:
    return math.isclose(metres, other, rel_tol=0.1)


def as_seen(scene: Scene, metres: float, config: Settings) -> float:
    """The size of a scene's pixels once `as_trained` has shrunk it, if it does."""
    return metres * (scene.shape[0] / config.tile if config.is_raw_scene(scene.shape) else 1)


def suits(scene: Scene, metres: float, config: Settings) -> bool:
    return agree(as_seen(scene, metres, config), config.pixel_size)


def check_scale(scenes: list[Scene], metres: float, config: Settings, model: str) -> None:
    for scene in scenes:
        if not suits(scene, metres, config):
            raise InputError(
                f"{scene.site}: would be seen at {as_seen(scene, metres, config):g} m a pixel, but "
                f"{model} works at {config.pixel_size:g} m; resample the scenes, or use another"
            )


def pixel_size(scenes: list[Scene], given: float | None) -> float | None:
    """Metres to a pixel of the files, if they, their known form or `given` tell."""
    if given is not None and not 0 < given < math.inf:
        raise InputError(f"--pixel-size must be a number of metres above 0, not {given}")
    metres, source = given, "--pixel-size"
    for scene in scenes:
        if sides := scene.header[1]:
            own = float(f"{math.sqrt(math.prod(sides)):.3g}")
            if metres is None:
                metres, source = own, scene.site.name
            elif not agree(own, metres):
                raise InputError(
                    f"{scene.site}: its pixels are {own:g} m, but {source} says {metres:g} m; a "
                    "data set has one pixel size"
                )
    known = {known_size(scene) for scene in scenes}
    return metres or (known.pop() if len(known) == 1 else None)
