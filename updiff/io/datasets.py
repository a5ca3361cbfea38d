"""Finding the scenes of a change-detection data set, in the layouts that people have."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from updiff.errors import InputError
from updiff.io import images
from updiff.io.masks import read_mask
from updiff.io.photos import read_photo

PAIRS = (("a", "b"), ("time1", "time2"), ("t1", "t2"), ("before", "after"), ("pre", "post"))
LABELS = ("label", "labels", "out", "mask", "masks")
SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp"}


class NoSuchSplit(InputError):
    pass


def read_pair(site: images.Source, plan: images.Source) -> tuple[np.ndarray, np.ndarray]:
    photo, mask = read_photo(site), read_mask(plan)
    images.check_same_size([(site, photo.shape), (plan, mask.shape)])
    return photo, mask


@dataclass(frozen=True)
class Scene:
    stem: str
    site: Path
    post: Path
    plan: Path

    def read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The site before, the site after, and the mask of its plan."""
        site, plan = read_pair(self.site, self.plan)
        post = read_photo(self.post)
        images.check_same_size([(self.site, site.shape), (self.post, post.shape)])
        return site, post, plan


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
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            if path.stem in found:
                raise InputError(f"{path}: {found[path.stem].name} has the same stem; keep one")
            found[path.stem] = path
    return found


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
    return [Scene(stem, *(member[stem] for member in files)) for stem in sorted(stems)]


def fingerprint(scenes: list[Scene]) -> str:
    """Tells data sets apart by their bytes, wherever they are stored."""
    digest = hashlib.sha256()
    for scene in scenes:
        for path in (scene.site, scene.post, scene.plan):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
