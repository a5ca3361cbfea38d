"""Where to compute, and in what precision."""

import ctypes
import os
import platform

import torch

from updiff.errors import InputError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; else this rank's GPU, Apple's MPS or the CPU."""
    if name is None:
        mps = torch.backends.mps.is_available() and int(os.environ.get("WORLD_SIZE", 1)) == 1
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name}: {str(error).splitlines()[0]}") from error


def has_cpu_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def pick_dtype(device: torch.device, precision: str | None = None) -> torch.dtype:
    """The named precision, else the fastest that the hardware has for itself."""
    if precision is not None:
        if precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision}")
        return PRECISIONS[precision]
    if device.type == "cuda":  # bf16 came with Ampere; a V100 only emulates it
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and has_cpu_bf16():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def reuse_freed_memory() -> None:
    """Have glibc keep large freed blocks. By default each activation is paged in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's numbers for them
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)
