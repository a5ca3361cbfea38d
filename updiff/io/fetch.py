"""Where the data sets come from, when the user names no folder."""

import hashlib
import zipfile
from pathlib import Path

import filelock

from updiff.common.files import cache_folder
from updiff.errors import InputError
from updiff.io import weights

LEVIR = "satellite-image-deep-learning/LEVIR-CD"
REVISION = "6a6bb0a5b389403d81c05e33bf08bc0b9e5f13a6"
MD5 = {
    "train.zip": "a638e71f480628652dea78d8544307e4",
    "val.zip": "f7b857978524f9aa8c3bf7f94e3047a4",
    "test.zip": "07d5dd89e46f5c1359e2eca746989ed9",
}
TERMS = (
    "Fetching LEVIR-CD (Chen and Shi, Remote Sensing 12(10):1662, 2020). It is for academic use "
    "only, and Google Earth's terms of use apply to its images."
)


def fetch(dataset: str) -> Path:
    """The data set's folder. One process on each machine downloads it; the others wait."""
    if dataset == "sysu":
        raise InputError(
            "SYSU-CD is downloaded by hand: see https://github.com/liumency/SYSU-CD, "
            "then give its folder as --data"
        )
    root = cache_folder() / "LEVIR-CD"
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".lock"):
        if not (root / ".complete").exists():
            print(TERMS, flush=True)
            for name, expected in MD5.items():
                remedy = "download LEVIR-CD by hand, and give its folder as --data"
                path = weights.download(LEVIR, name, remedy, repo_type="dataset", revision=REVISION)
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "md5").hexdigest() != expected:
                        raise InputError(f"{path}: its MD5 is not {expected}; delete it and rerun")
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(root)
            (root / ".complete").touch()
    return root
