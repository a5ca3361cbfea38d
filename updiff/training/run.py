"""One run of train.py: its options, its scenes, and its hold on its folder."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import torch

from updiff.common.files import read_record, write_text
from updiff.common.ranks import Ranks
from updiff.config import Settings
from updiff.errors import InputError
from updiff.io import datasets
from updiff.io.fetch import fetch
from updiff.training.checkpoint import Checkpoint, exported_step

# The options that a run keeps.
IDENTITY = ("method", "preset", "dataset", "sd", "seed", "batch", "views", "start", "pixel_size")


@dataclass(frozen=True)
class Options:
    """The command line of train.py, which explains each of these."""

    dataset: str | None
    out: Path
    data: Path | None = None
    method: str = "updiff"
    preset: str = "paper"
    stage: str | None = None
    sd: str | None = None
    steps: int | None = None
    minutes: float = math.inf
    budget: float = math.inf
    save_every: int | None = None
    seed: int = 0
    batch: int | None = None
    lr: float | None = None
    micro_batch: int | None = None
    checkpointing: bool | None = None
    views: int = 2048
    start: str | None = None  # --from
    site: list[Path] = field(default_factory=list)
    layers: dict[str, list[Path]] = field(default_factory=dict)  # of the sites, by option
    pixel_size: float | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """All that a stage's task and data are made from."""

    options: Options
    config: Settings
    splits: list[list[datasets.Scene]]  # train and, if there is one, val; none for --site
    ranks: Ranks
    dtype: torch.dtype

    def checkpoint(self, part: str) -> Checkpoint:
        return Checkpoint(self.options.out, self.options.method, part)

    def fingerprint(self) -> str:
        if self.splits:
            return datasets.fingerprint(self.splits[0])
        digest = hashlib.sha256()
        for option, paths in {"site": self.options.site, **self.options.layers}.items():
            for path in paths:
                with path.open("rb") as file:
                    digest.update(option.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:16]

    def way_on(self) -> str:
        """What to do about a run that cannot be resumed."""
        options = f"--preset {self.options.preset} --from {self.options.out}"
        return f"to train on from its weights, add `{options}` and name a new --out"

    @contextmanager
    def folder(self, prepare: Callable[[Run], None]) -> Iterator[None]:
        """Hold the run's folder, once the leading rank has made it ready by `prepare`."""
        out = self.options.out
        identity = {name: getattr(self.options, name) for name in IDENTITY}
        identity["data"] = self.fingerprint()
        with ExitStack() as held:
            with self.ranks.following_the_leader():
                if self.ranks.leads:
                    held.enter_context(claimed(out, identity, self.way_on()))
                    prepare(self)
            if not (out / "config.json").exists():
                raise InputError(f"{out}: every node must see this folder; use a shared disk")
            yield


def read_splits(options: Options, ranks: Ranks) -> list[list[datasets.Scene]]:
    """Read everything once, to find now what would otherwise stop the run hours later."""
    if options.site:
        return []
    root = options.data or fetch(str(options.dataset))
    splits = [datasets.find_scenes(root, "train")]
    try:
        splits.append(datasets.find_scenes(root, "val"))
    except datasets.NoSuchSplit:
        ranks.say(f"{root} has no val split, so there will be no validation or previews")
    scenes = [scene for split in splits for scene in split]
    with ThreadPoolExecutor(min(16, datasets.in_memory(scenes) // 4 + 1)) as pool:
        list(pool.map(lambda index: len(scenes[index].read()), ranks.share(range(len(scenes)))))
    ranks.wait()
    return splits


def at_scale(config: Settings, splits: list[list[datasets.Scene]], options: Options) -> Settings:
    """`config`, with the pixel size that it will learn from these scenes."""
    if not (scenes := [scene for split in splits for scene in split]):
        return config
    metres = datasets.pixel_size(scenes, options.pixel_size)
    if not metres and config.raw_scene and scenes[0].shape == (config.tile, config.tile):
        raise InputError(f"{scenes[0].site}: may be cut from a scene or shrunk; give --pixel-size")
    metres = metres or datasets.PUBLISHED
    if options.preset != "planner":  # which builds on networks that have their scale already
        raw = config.raw_scene if config.is_raw_scene(scenes[0].shape) else None
        config = replace(config, raw_scene=raw)
        config = replace(config, pixel_size=datasets.as_seen(scenes[0], metres, config))
    datasets.check_scale(scenes, metres, config, "this model")
    return config


def may_hold_training(folder: Path, record: dict[str, Any]) -> bool:
    saved = [*folder.rglob("training/[!.]*.safetensors"), *folder.rglob("training/*.seconds")]
    parts_note_steps = "start" in record  # those of release 0.2.0 do not
    parts = folder.glob("[!.]*.safetensors")
    return bool(saved) or any(exported_step(part) or not parts_note_steps for part in parts)


@contextmanager
def claimed(
    folder: Path, identity: dict[str, Any], way_on: str = "name another --out"
) -> Iterator[None]:
    """Hold `folder` for this run. It must be new, or this same run's."""
    record = folder / "training" / "run.json"
    lock_file = record.with_name("lock")
    ours = record.exists() or lock_file.exists()
    if not ours and any(not path.is_dir() for path in folder.rglob("*")):
        advice = way_on if (folder / "config.json").exists() else "name a new --out"
        raise InputError(f"{folder}: holds other files, and no run; {advice}")
    record.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder}: another run is training here now") from None
    with lock:
        before = read_record(record)
        differing = [key for key in (*before, "start") if identity.get(key) != before.get(key)]
        if differing or not before:
            if not may_hold_training(folder, before):
                (folder / "config.json").unlink(missing_ok=True)  # start over
                write_text(record, json.dumps(identity, indent=2) + "\n")
            elif before:
                key = differing[0]
                raise InputError(
                    f"{folder}: holds a different run ({key} was {before.get(key)}, and is now "
                    f"{identity.get(key)}); name another --out"
                )
            else:
                raise InputError(f"{record}: missing or damaged, so the run is unknown; {way_on}")
        for leftover in [*folder.rglob(".partial-*"), *folder.rglob(".tmp*")]:  # of a killed save
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        yield
