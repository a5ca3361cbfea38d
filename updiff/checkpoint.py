"""A model is a folder: `config.json`, and a safetensors file for each part that it lists."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from updiff import weights
from updiff.config import Config
from updiff.errors import InputError
from updiff.files import write_text
from updiff.model import UPDiff
from updiff.weights import Tensors

FORMAT = 1
BUNDLED = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class Manifest:
    method: str
    model: dict[str, Any]
    parts: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path, method: str) -> "Manifest":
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
            if stored["method"] != method:
                raise InputError(f"{folder}: holds a {stored['method']} model, not {method}")
            return cls(method, stored["model"], tuple(stored["parts"]))
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise InputError(f"{path}: not an UP-Diff config ({error!r})") from error

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        write_text(folder / "config.json", text + "\n")

    def tensors(self, folder: Path) -> Tensors:
        files = (weights.read(folder / f"{part}.safetensors") for part in self.parts)
        return {name: tensor for file in files for name, tensor in file.items()}


def save_part(folder: Path, method: str, part: str, tensors: Tensors) -> None:
    """Replace one part, and touch no other."""
    weights.write(tensors, folder / f"{part}.safetensors")
    manifest = Manifest.read(folder, method)
    if part not in manifest.parts:
        replace(manifest, parts=tuple(sorted((*manifest.parts, part)))).write(folder)


def skeleton(config: Config) -> UPDiff:
    """A model whose tensors have shapes but take no memory."""
    with torch.device("meta"):
        return UPDiff(config)


def assemble(config: Config, tensors: Tensors, where: object) -> UPDiff:
    """A frozen model of these tensors. Without a light decoder it uses the autoencoder's own."""
    if not weights.under("decoder.", tensors):
        config = replace(config, decoder_widths=())
        if config.vae.source and not weights.under("vae.", tensors):
            from weights_convert.convert import read_vae

            tensors = tensors | weights.prefixed("vae.", read_vae(config.vae.source, config.vae))
    model = skeleton(config)
    weights.check(tensors, model.state_dict(), where, {})
    model.load_state_dict(tensors, assign=True)
    return model.requires_grad_(False)


def read_config(folder: Path) -> Config:
    try:
        return Config.from_dict(Manifest.read(folder, "updiff").model)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / 'config.json'}: not an UP-Diff config ({error!r})") from error


def read_model(folder: Path) -> UPDiff:
    manifest = Manifest.read(folder, "updiff")
    if "diffusion" not in manifest.parts:
        raise InputError(f"{folder}: its diffusion stage has not been trained yet")
    return assemble(read_config(folder), manifest.tensors(folder), folder)
