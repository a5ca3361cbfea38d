"""Reading other people's checkpoints: one file, a diffusers-layout folder or a Hub id."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from updiff.config import SD_VAE
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.weights import Tensors
from weights_convert.names import IGNORED

PREFIXES = {
    "unet": "model.diffusion_model.",
    "vae": "first_stage_model.",
    "text_encoder": "cond_stage_model.transformer.",
}
SINGLE_FILES = {"CompVis/stable-diffusion-v-1-4-original": "sd-v1-4.ckpt"}
OTHER_FAMILIES = {"cond_stage_model.model.": "SD 2", "conditioner.": "SDXL"}


class Inert:
    """Stands in for any class or function that a pickle names, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = __init__


class TensorsOnly(pickle.Unpickler):
    """Imports nothing. `weights_only` would refuse the Lightning and OmegaConf objects instead."""

    def find_class(self, module: str, name: str) -> Any:
        return {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
            "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
        }.get(f"{module}.{name}", Inert)


def read_file(path: Path) -> dict[str, Any]:
    """Tensors are mapped, not read, so a file costs memory only for what is used."""
    if path.suffix.lower() == ".safetensors" or not path.is_file():
        return weights.read(path)
    try:
        with zipfile.ZipFile(path) as archive:
            # torch.load would hand such an archive to TorchScript, which runs code.
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError
        module = SimpleNamespace(__name__=__name__, Unpickler=TensorsOnly)
        stored = torch.load(path, "cpu", pickle_module=module, weights_only=False, mmap=True)
        return dict(stored.get("state_dict", stored))
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, AttributeError) as error:
        raise InputError(f"{path}: {weights.describe_impostor(path)}") from error


def locate(source: str, part: str) -> Path:
    """The file that holds one part of Stable Diffusion."""
    path = Path(source)
    stem = "model" if part == "text_encoder" else "diffusion_pytorch_model"
    if path.is_dir():
        folder = path if part == "vae" and not (path / part).is_dir() else path / part
        names = (f"{stem}.safetensors", f"{stem}.fp16.safetensors", f"{stem}.bin")
        files = [folder / name for name in (*names, "pytorch_model.bin")]
        return next((file for file in files if file.exists()), files[0])
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not path.parent.is_dir()
    if path.exists() or not is_hub_id or path.suffix in (".ckpt", ".safetensors", ".pth"):
        return path
    name = f"{stem}.safetensors" if source == SD_VAE else f"{part}/{stem}.safetensors"
    remedy = "download it by hand, and give its path as SD (to train.py, as --sd)"
    return weights.download(source, SINGLE_FILES.get(source, name), remedy)


def read_part(source: str, part: str) -> tuple[Tensors, Path]:
    """One part's tensors, and the file that they are in."""
    path = locate(source, part)
    stored = {k: v for k, v in read_file(path).items() if not IGNORED.fullmatch(k)}
    for prefix, family in OTHER_FAMILIES.items():
        if any(name.startswith(prefix) for name in stored):
            raise InputError(f"{path}: these are {family} weights; UP-Diff needs SD 1.4 or 1.5")
    keys = [v for k, v in stored.items() if k.endswith("attn2.to_k.weight")]
    if keys and all(key.shape[-1] in (1024, 2048) for key in keys):
        raise InputError(f"{path}: these are SD 2 or SDXL weights; UP-Diff needs SD 1.4 or 1.5")
    prefixes = tuple(PREFIXES.values())
    if not any(name.startswith(prefixes) for name in stored):
        return stored, path
    if unknown := [name for name in stored if not name.startswith(prefixes)]:
        raise InputError(f"{path}: unknown tensor {unknown[0]}")
    return weights.under(PREFIXES[part], stored), path
