"""Tensors by name: reading, writing, fetching, and putting them into modules, strictly."""

from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
lazy import huggingface_hub as hub

from updiff.common.files import atomic
from updiff.errors import InputError

Tensors = dict[str, Tensor]

PIECE = 2**28  # bytes


def describe_impostor(path: Path) -> str:
    """What a file that should hold weights seems to be."""
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the weights; run `git lfs pull`"
    if start.startswith((b"<!", b"<html", b"<?xml", b'{"error')):
        return "a web page or an error message, not the weights; download them again"
    return "truncated, or not a file of weights"


def read(path: Path) -> Tensors:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: {describe_impostor(path)}") from error


def read_as(path: Path, dtype: torch.dtype) -> Tensors:
    """Pages of a mapped file count as memory until all of it is let go, so it is mapped afresh
    for each piece that is converted."""
    stored, converted, size = read(path), {}, 0
    for name in list(stored):
        if size > PIECE:
            stored, size = read(path), 0
        tensor = stored[name]
        converted[name] = tensor.to(dtype, copy=True)
        size += tensor.nbytes
    return converted


def metadata(path: Path) -> dict[str, str] | None:
    """What `write` noted beside the tensors; None if the file is missing or not whole."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata() or {}
    except FileNotFoundError, safetensors.SafetensorError:
        return None


def is_whole(path: Path) -> bool:
    return metadata(path) is not None


def write(tensors: Mapping[str, Tensor], path: Path, **notes: str) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            safetensors.torch.save_file(packed, scratch, notes or None)
        except safetensors.SafetensorError as error:
            raise OSError(error) from error
        scratch.chmod(mode)  # safetensors leaves a file that only its owner can read


def download(repo: str, name: str, remedy: str, **where: str) -> Path:
    """A file of the Hugging Face Hub. Once it is in the cache, no network is needed."""
    cached = hub.try_to_load_from_cache(repo, name, **where)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(repo, name, **where))  # type: ignore[call-overload]
    except Exception as error:  # the client's errors share no base class
        cause = type(error).__name__
        raise InputError(f"{repo}: cannot download {name} ({cause}); {remedy}") from error


def imagenet(name: str) -> Tensors:
    """The pretrained weights of one of timm's models."""
    remedy = "connect once, or set HF_HOME to a copy of a Hugging Face cache that has it"
    return read(download(f"timm/{name}", "model.safetensors", remedy))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def prefixed[V](prefix: str, tensors: Mapping[str, V]) -> dict[str, V]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def check(found: Tensors, expected: Tensors, where: object, aliases: Mapping[str, str]) -> None:
    """Name the first tensor that is misshapen, unknown or missing; by its alias, if it has one."""
    for name, tensor in found.items():
        if name not in expected:
            raise InputError(f"{where}: unknown tensor {aliases.get(name, name)}")
        if tensor.shape != expected[name].shape:
            raise InputError(
                f"{where}: tensor {aliases.get(name, name)} has shape {tuple(tensor.shape)}, "
                f"not {tuple(expected[name].shape)}"
            )
    if missing := [name for name in expected if name not in found]:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise InputError(f"{where}: missing tensor {aliases.get(missing[0], missing[0])}{more}")


def skeleton[M: nn.Module](network: Callable[..., M], *arguments: object) -> M:
    """A model whose tensors have shapes but take no memory."""
    with torch.device("meta"):
        return network(*arguments)


def fill[M: nn.Module](model: M, tensors: Tensors, where: object) -> M:
    """`model`, frozen, with exactly these tensors as its own."""
    check(tensors, model.state_dict(), where, {})
    model.load_state_dict(tensors, assign=True)
    return model.requires_grad_(False)
