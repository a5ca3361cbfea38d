"""A model is a folder: `config.json`, and a safetensors file for each part that it lists."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from updiff.common.files import write_text
from updiff.config import Settings
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.weights import Tensors

FORMAT = 2
BUNDLED = Path(__file__).parent.parent / "bundled"


@dataclass(frozen=True)
class Manifest:
    method: str
    model: dict[str, Any]
    parts: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path, *methods: str) -> Manifest:
        """The manifest of a folder that must hold one of these methods."""
        path = folder / "config.json"
        if not path.is_file():
            raise InputError(f"{folder}: not a model folder (it has no config.json)")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{path}: format {stored['format']} is newer than this UP-Diff reads "
                    f"({FORMAT}); upgrade it"
                )
            if stored["method"] not in methods:
                wanted = " or ".join(methods)
                raise InputError(f"{folder}: holds a {stored['method']} model, not {wanted}")
            return cls(stored["method"], stored["model"], tuple(stored["parts"]))
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise InputError(f"{path}: not an UP-Diff config ({error!r})") from error

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        write_text(folder / "config.json", text + "\n")

    def config[S: Settings](self, kind: type[S], folder: Path) -> S:
        try:
            return kind.from_dict(self.model)
        except (AttributeError, KeyError, TypeError) as error:
            path = folder / "config.json"
            raise InputError(f"{path}: not an UP-Diff config ({error!r})") from error

    def require(self, parts: list[str], folder: Path) -> None:
        if missing := [part for part in parts if part not in self.parts]:
            raise InputError(f"{folder}: its {missing[0]} stage has not been trained yet")

    def tensors(self, folder: Path, dtype: torch.dtype | None = None) -> Tensors:
        paths = (folder / f"{part}.safetensors" for part in self.parts)
        files = (weights.read_as(path, dtype) if dtype else weights.read(path) for path in paths)
        return {name: tensor for file in files for name, tensor in file.items()}


def copy_model(source: Path, folder: Path, method: str) -> None:
    """The copy is a start for another run, so its parts go without their notes."""
    manifest = Manifest.read(source, method)
    for name in (f"{part}.safetensors" for part in manifest.parts):
        weights.write(weights.read(source / name), folder / name)
    manifest.write(folder)


def save_part(folder: Path, method: str, part: str, tensors: Tensors, **notes: str) -> None:
    """Replace one part, and touch no other."""
    weights.write(tensors, folder / f"{part}.safetensors", **notes)
    manifest = Manifest.read(folder, method)
    if part not in manifest.parts:
        replace(manifest, parts=tuple(sorted((*manifest.parts, part)))).write(folder)
