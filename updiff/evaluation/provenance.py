"""What made a folder of predictions. Names cannot tell: SYSU-CD's are the same in every split."""

import hashlib
import json
from itertools import chain
from pathlib import Path
from typing import Any

from updiff.common.files import read_record, write_text
from updiff.errors import InputError
from updiff.io import datasets

FILE = "provenance.json"
PLACES = ("data", "model")  # for the reader only: a folder may move, and its digest stays

Record = dict[str, Any]


def of_data(scenes: list[datasets.Scene], root: Path, split: str) -> Record:
    return {"data": str(root), "split": split, "data_digest": datasets.fingerprint(scenes)}


def of_model(folder: Path) -> Record:
    config, digest = read_record(folder / "config.json"), hashlib.sha256()
    for name in ("config.json", *(f"{part}.safetensors" for part in config["parts"])):
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return {
        "model": str(folder),
        "method": config["method"],
        "model_digest": digest.hexdigest()[:16],
    }


def check_apart(out: Path, root: Path, split: str) -> None:
    """Refuse a folder that the reader of data sets would take for images, labels or a split."""
    out, root = out.resolve(), root.resolve()
    member_names = {*chain(*datasets.PAIRS), *datasets.LABELS}
    splits = {"train", "val", "test", split.lower(), *(x.stem for x in root.glob("list/*.txt"))}
    for folder in (out, *out.parents):
        name, parent = folder.name.lower(), folder.parent
        is_member = name in member_names and parent.is_dir() and datasets.members(parent)
        is_split = folder.is_dir() and datasets.members(folder)  # already, and so it stays
        if is_member or (parent == root and name in splits and not is_split):
            raise InputError(
                f"{out}: would be taken for a data set's own images; name another --out"
            )


def claim(records: dict[Path, Record]) -> None:
    """Give each folder its record, unless any of them holds the images of another run."""
    for folder, record in records.items():
        # The images are looked for first: another rank writes the record, and then its images.
        if not (folder.is_dir() and datasets.images_by_stem(folder)):
            continue
        if not (before := read_record(folder / FILE)):
            raise InputError(f"{folder}: holds images of unknown origin; name another --out")
        for key in (key for key in record if key not in PLACES and record[key] != before.get(key)):
            raise InputError(
                f"{folder}: holds another run's predictions ({key} was {before.get(key)}, and is "
                f"now {record[key]}); name another --out"
            )
    for folder, record in records.items():
        write_text(folder / FILE, json.dumps(record, indent=2) + "\n")


def read_checked(
    folders: list[Path], scenes: list[datasets.Scene], root: Path, split: str
) -> list[Record | None]:
    """Each folder's record, which must be of these scenes. Other people's folders have none."""
    digest, records = datasets.fingerprint(scenes), list[Record | None]()
    for path in (folder / FILE for folder in folders):
        record = read_record(path)
        if path.exists() and "data_digest" not in record:
            raise InputError(f"{path}: damaged; delete it to score the images unchecked")
        if record and record["data_digest"] != digest:
            raise InputError(
                f"{path.parent}: predicts the {record.get('split')} split of {record.get('data')}, "
                f"not the scenes of the {split} split of {root}; check --data and --split"
            )
        records.append(record or None)
    return records
