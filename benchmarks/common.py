"""What the benchmarks share: stand-in weights, and a process of its own for each measurement."""

import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

ROOT = Path(__file__).parent.parent


def fill(tensor: torch.Tensor) -> torch.Tensor:
    """Random values of a size that keeps activations finite. Time does not depend on them."""
    if tensor.ndim < 2:
        return tensor.fill_(0.1)
    return tensor.uniform_(-1, 1).mul_(tensor[0].numel() ** -0.5)


def write_stand_in_sd(path: Path) -> None:
    """A file with every tensor of an official Stable Diffusion 1.x checkpoint."""
    rows = (line.split("\t") for line in (ROOT / "tests/parity/sd_v1.tsv").read_text().splitlines())
    save_file({k: fill(torch.empty([int(n) for n in s.split(",")])) for k, s in rows}, path)


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def run(*arguments: object, cwd: Path = ROOT) -> dict[str, float]:
    """Run Python. Gives its seconds, its peak resident GiB, and any JSON that it printed last."""
    start = time.perf_counter()
    # The peak is read in a small parent: a child inherits the peak of the process that starts it.
    command = [sys.executable, "-c", PARENT, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *_, last, peak = ["", *done.stdout.splitlines()]
    gib = int(peak) / (2**30 if sys.platform == "darwin" else 2**20)
    printed = json.loads(last) if last.startswith("{") else {}
    return {"seconds": time.perf_counter() - start, "GiB": gib} | printed


PARENT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
