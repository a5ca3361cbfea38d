"""Where to compute, and in what precision."""

import ctypes
import os
import platform
import shutil
import sys
import warnings

import torch

from updiff.errors import InputError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Builds for CUDA 12.6 have kernels from Maxwell to Hopper, and need driver 525.
OLDER_CUDA = " --index-url https://download.pytorch.org/whl/cu126"
MISMATCHES = ("driver", "kernel image", "arch_mismatch", "engine", "not compiled")  # in an error


class WrongTorch(InputError):
    """There is a GPU, and this build of torch cannot use it."""


def has_nvidia_gpu() -> bool:
    """Usable or not: `torch.cuda.is_available()` is merely False with a driver that is too old."""
    if torch.backends.cuda.is_built():
        return torch.cuda.device_count() > 0
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def run_kernels(name: str | torch.device) -> torch.device:
    """Memory can be had on a card for which torch has no kernels, so this computes something."""
    x = torch.ones(1, 1, 4, 4, device=name)
    torch.conv2d(x @ x, x).item()
    return x.device


def checked(name: str | torch.device) -> torch.device:
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own run to paragraphs
            return run_kernels(name)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        is_mismatch = any(word in cause.lower() for word in MISMATCHES)
        if not (str(name).startswith("cuda") and is_mismatch and has_nvidia_gpu()):
            raise InputError(f"device {name}: {cause}") from error
        is_new = torch.cuda.is_initialized() and torch.cuda.get_device_capability(name)[0] > 9
        raise WrongTorch(
            f"torch {torch.__version__} cannot use this GPU ({cause}); uninstall torch and "
            f"torchvision, and run `pip install torch torchvision{'' if is_new else OLDER_CUDA}`"
        ) from error


def pick_device(name: str | torch.device | None = None, needs_gpu: bool = False) -> torch.device:
    """The named device; else this rank's GPU, Apple's MPS or, unless `needs_gpu`, the CPU."""
    if name is not None:
        return checked(name)
    if has_nvidia_gpu():
        try:
            return checked("cuda")
        except WrongTorch as error:
            if needs_gpu:
                raise
            print(f"Using the CPU: {error}", file=sys.stderr)
    elif torch.backends.mps.is_available() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return checked("mps")
    if needs_gpu:
        raise InputError(
            "there is no GPU, and the paper preset would take months on a CPU; "
            "give --preset small, or --device cpu to go ahead"
        )
    return torch.device("cpu")


def precision_of(dtype: torch.dtype) -> str:
    return next(name for name, kind in PRECISIONS.items() if kind == dtype)


def describe(device: torch.device, dtype: torch.dtype) -> str:
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"{device}{card} in {precision_of(dtype)}"


def forbid_tf32() -> None:
    """By default cuDNN rounds the inputs of an fp32 convolution to 10 bits."""
    torch.backends.cudnn.allow_tf32 = False


def has_cpu_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def pick_dtype(device: torch.device, precision: str | None = None) -> torch.dtype:
    """The named precision, else the fastest that the hardware has for itself."""
    if precision is not None:
        if precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision}")
        if precision == "fp32" and device.type == "cuda":
            forbid_tf32()
        return PRECISIONS[precision]
    if device.type == "cuda":  # bf16 came with Ampere; a V100 only emulates it
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and has_cpu_bf16():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def release_freed_memory() -> None:
    """Have glibc give back the gaps in its heap, which large activations would not fit into."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def reuse_freed_memory() -> None:
    """Have glibc keep large freed blocks. By default each activation is paged in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's numbers for them
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)
