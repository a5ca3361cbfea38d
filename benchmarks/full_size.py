"""UP-Diff against Stable Diffusion 1.5 with a ControlNet, at full size with stand-in weights.

python -m benchmarks.full_size [--device cuda] [--only training]
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import updiff
from benchmarks.common import now, run, write_stand_in_sd
from updiff.common.devices import pick_device, pick_dtype, reuse_freed_memory
from updiff.io import datasets
from updiff.methods import assembly, stages
from updiff.training import data
from updiff.training.losses import Denoising

TRAINING_STEPS = 10  # of which the first two warm up


def site(size: int) -> tuple[Image.Image, Image.Image]:
    rng = np.random.default_rng(0)
    plan = (rng.random((size // 32,) * 2) > 0.8).repeat(32, 0).repeat(32, 1)
    return Image.fromarray(rng.integers(0, 256, (size, size, 3), np.uint8)), Image.fromarray(plan)


def our_sampler(folder: Path, device: torch.device) -> Callable:
    start = now(device)
    predictor = updiff.load(folder / "levir", device)
    REPORT["load"] = now(device) - start
    return lambda steps, on_step: predictor.predict(
        *site(512), steps=steps, progress=lambda done: done == 1 or on_step()
    )


def our_trainer(folder: Path, device: torch.device, dtype: torch.dtype) -> Callable:
    from updiff.common.ranks import Ranks
    from updiff.training import loop

    pre, plan = folder / "pre.png", folder / "plan.png"
    for image, path in zip(site(256), (pre, plan), strict=True):
        image.save(path)
    task = Denoising(assembly.read_model(folder / "sysu"))
    examples = data.paper_examples([datasets.Scene("site", pre, pre, plan)], task.model.config, 0)
    trainer, numbers = loop.Trainer(task, stages.PAPER, Ranks(device), dtype), count()

    def step() -> None:
        trainer.accumulate([(examples.batch([next(numbers)]), 1.0)])
        trainer.state.update()

    return step


REPORT: dict[str, float] = {}


def measure(side: str, job: str, folder: Path, device: torch.device) -> None:
    if side != "peer":  # UP-Diff's commands do this; the tuned peer borrows it
        reuse_freed_memory()
    dtype, times = pick_dtype(device), []
    if side != "UP-Diff":
        from benchmarks import peer

        work = (peer.sampler if job == "sampling" else peer.trainer)(device, dtype)
    else:
        work = (
            our_sampler(folder, device) if job == "sampling" else our_trainer(folder, device, dtype)
        )
    if job == "sampling":
        work(1, lambda: None)
        start = now(device)
        work(None, lambda: times.append(now(device)))
        REPORT["image"] = now(device) - start
    else:
        for _ in range(TRAINING_STEPS):
            work()
            times.append(now(device))
    REPORT["step"] = statistics.median(b - a for a, b in pairwise(times[1:]))
    if device.type == "cuda":
        REPORT["GiB"] = torch.cuda.max_memory_allocated(device) / 2**30
    print(json.dumps(REPORT))


def compare(device: torch.device, jobs: list[str]) -> None:
    print(f"{device}, {pick_dtype(device)}, {torch.get_num_threads()} threads")
    rows = {
        "sampling": {"step": "One guided step, 512 px", "image": "One 512 px image, by default"},
        "training": {"step": "One training step, 256 px"},
    }
    with tempfile.TemporaryDirectory() as name:
        folder, sd = Path(name), Path(name) / "sd.safetensors"
        write_stand_in_sd(sd)
        for job in jobs:
            dataset = "levir" if job == "sampling" else "sysu"
            made = run("-m", "weights_convert", sd, "--dataset", dataset, "--out", folder / dataset)
            share = made["GiB"] * 2**30 / sd.stat().st_size
            print(
                f"Converting: {made['seconds']:.1f} s, {made['GiB']:.1f} GiB, {share:.2f}× the file"
            )
            results = {
                side: run("-m", __spec__.name, "--device", device, "--measure", side, job, folder)
                for side in ("peer", "tuned peer", "UP-Diff")
            }
            if job == "sampling":
                print(f"Loading: {results['UP-Diff']['load']:.1f} s")
            for key, title in rows[job].items():
                print(title)
                for side, result in results.items():
                    ratio = result[key] / results["UP-Diff"][key]
                    print(
                        f"  {side:12}{result[key]:7.2f} s{result['GiB']:6.1f} GiB{ratio:6.2f}×",
                        flush=True,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--only", choices=("sampling", "training"))
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(*args.measure[:2], Path(args.measure[2]), pick_device(args.device))
    else:
        compare(pick_device(args.device), [args.only] if args.only else ["sampling", "training"])
