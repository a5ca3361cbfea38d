"""Scoring every scene of a split, and setting the results out as the paper's tables and figures."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from updiff.common.files import write_text
from updiff.errors import InputError
from updiff.evaluation import provenance
from updiff.evaluation.metrics import FID_FEATURES
from updiff.evaluation.scorer import REAL, UNTOUCHED, Scorer
from updiff.io import datasets, images, sheets

SHEET_SCENES = 6
FILES = ("predictions.jpg", "detections.png", "tables.md", "metrics.json")
# Fig. 4, by [planned, found]: built as planned is white, unplanned red, not built green.
OUTCOME_COLOURS = np.array([[(0, 0, 0), (230, 40, 40)], [(40, 200, 80), (255, 255, 255)]], np.uint8)


def find_predictions(
    folders: list[Path], scenes: list[datasets.Scene]
) -> dict[str, dict[str, Path]]:
    """Each folder's images by stem, under the folder's name. Every scene must have one."""
    found: dict[str, dict[str, Path]] = {}
    for folder in folders:
        name = folder.resolve().name
        if name in (*found, REAL, UNTOUCHED, "diversity", "protocol"):
            raise InputError(f"{folder}: the name '{name}' is taken in the report; rename it")
        found[name] = datasets.images_by_stem(folder)
        if missing := [scene.stem for scene in scenes if scene.stem not in found[name]]:
            raise InputError(
                f"{folder}: no prediction for {missing[0]} "
                f"({len(missing)} of {len(scenes)} missing)"
            )
    return found


def check_out(out: Path, root: Path, split: str, folders: list[Path]) -> None:
    """Find now what would otherwise lose the scores after all the work. It creates nothing."""
    provenance.check_apart(out, root, split)
    if out.resolve() in (folder.resolve() for folder in folders):
        raise InputError(f"{out}: holds predictions; name another --out")
    if taken := [name for name in FILES if (out / name).is_dir()]:
        raise InputError(f"{out / taken[0]}: is a folder; name another --out")
    nearest = next(path for path in (out, *out.parents) if path.is_symlink() or path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror})") from error


def also_in_train(root: Path, scenes: list[datasets.Scene]) -> list[str]:
    """The scenes whose later image is in the train split too, byte for byte, under any name."""
    try:
        train = datasets.find_scenes(root, "train")
    except InputError:  # scoring needs no train split
        return []

    @cache  # the windows of a huge pair share their file
    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    known = {(digest(scene.post), scene.window) for scene in train}
    return [scene.stem for scene in scenes if (digest(scene.post), scene.window) in known]


def cautions(count: int, seen: list[str], has_fid: bool) -> list[str]:
    notes = []
    if seen:
        notes.append(
            f"{len(seen)} of the {count} scenes, such as {seen[0]}, are in the train split too, "
            "so a model that was trained on it scores too well."
        )
    if has_fid and count <= FID_FEATURES:
        notes.append(
            f"{count} images are too few for FID's {FID_FEATURES} features. It comes out too high, "
            "so compare it only with an FID of as many images."
        )
    return notes


def table(title: str, header: list[str], rows: dict[str, list[str]], first: str = "Method") -> str:
    lines = [[first, *header], *([name.replace("|", r"\|"), *row] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, line, widths, strict=True) for line in lines)
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in padded)


def tables(entries: dict[str, dict[str, Any]]) -> str:
    def shown(value: float | None, digits: int) -> str:
        return "–" if value is None else f"{value:.{digits}f}"

    quality = {
        name: [shown(e["lpips"], 3), shown(e["fid"], 2), shown(e["realism_gap"], 0)]
        for name, e in entries.items()
    }
    detection = {
        name: [shown(value, 2) for kind in ("mean", "change") for value in e[kind].values()]
        for name, e in entries.items()
    }
    scores = ["Pre", "Rec", "F1", "IoU"]
    notes = [
        f"No {k.removesuffix('_reason')}: {v}.\n"
        for k, v in entries[REAL].items()
        if "_reason" in k
    ]
    return "\n".join([
        table("Table I. Image quality; lower is better", ["LPIPS", "FID", "Realism gap"], quality),
        *notes,
        table(
            "Table II. Detected change against the plan, %: means over both classes, as in the "
            "paper, then the change class",
            scores + [f"Change {score}" for score in scores],
            detection,
        ),
    ])  # fmt: skip


def evaluate(
    root: Path,
    split: str,
    folders: list[Path],
    out: Path,
    make_scorer: Callable[[], Scorer],
    diversity: bool,
    pixel_size: float | None = None,
) -> str:
    """Write the report into `out`, and return its tables."""
    scenes = datasets.find_scenes(root, split)
    origins = provenance.read_checked(folders, scenes, root, split)
    predictions = find_predictions(folders, scenes)
    check_out(out, root, split, folders)
    if diversity and len(folders) < 2:
        raise InputError("--diversity needs two --pred folders or more, one for each seed")
    metres = datasets.pixel_size(scenes, pixel_size)
    scorer, spreads = make_scorer(), []
    if metres:
        datasets.check_scale(scenes, metres, scorer.scale, "the --judge")
    elif scorer.scale.raw_scene and not scorer.scale.is_raw_scene(scenes[0].shape):
        raise InputError(f"{root}: these are not the judge's whole scenes; give --pixel-size")
    busiest: list[tuple[float, list[np.ndarray], list[np.ndarray]]] = []
    for scene in tqdm(scenes, "scoring", unit="scene", delay=1):
        plan, pictures = scorer.read(scene, {k: v[scene.stem] for k, v in predictions.items()})
        detections = scorer.add(plan, pictures)
        if diversity:
            spreads.append(scorer.spread([pictures[name] for name in predictions]))
        site = pictures.pop(UNTOUCHED)
        outcomes = [OUTCOME_COLOURS[1 * plan, 1 * detections[name]] for name in pictures]
        busiest.append((plan.mean(), [site, plan, *pictures.values()], [plan, *outcomes]))
        busiest = sorted(busiest, key=lambda row: -row[0])[:SHEET_SCENES]
    names = [*predictions, REAL]
    record: dict[str, Any] = {name: scorer.entry(name) for name in (*names, UNTOUCHED)}
    text = tables(record)
    if diversity:
        record["diversity"] = float(np.mean(spreads))
        text += f"\nDiversity (mean pairwise LPIPS): {record['diversity']:.3f}\n"
    notes = cautions(len(scenes), also_in_train(root, scenes), record[REAL]["fid"] is not None)
    text += "".join(f"\nCaution: {note}\n" for note in notes)
    record["protocol"] = {"data": str(root), "split": split} | scorer.protocol()
    record["protocol"] |= {"predictions": dict(zip(predictions, origins, strict=True))}
    record["protocol"] |= {"cautions": notes}
    _, pictured, detected = zip(*busiest, strict=True)
    figure_3, figure_4, markdown, scores = (out / name for name in FILES)
    images.save(sheets.sheet(pictured, ["site", "plan", *names], 384), figure_3)
    images.save(sheets.sheet(detected, ["plan", *names], 384), figure_4)
    write_text(markdown, text)
    write_text(scores, json.dumps(record, indent=2) + "\n")
    return text
