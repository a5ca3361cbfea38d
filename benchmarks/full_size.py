"""UP-Diff against Stable Diffusion 1.5 with a ControlNet, at full size with stand-in weights.

python -m benchmarks.full_size [--device cuda] [--only training] [--steps N]
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import updiff
from benchmarks.common import now, run, write_stand_in_sd
from updiff.common.devices import pick_device, pick_dtype, reuse_freed_memory
from updiff.common.ranks import Ranks
from updiff.config import Config
from updiff.inference.predictor import Predictor
from updiff.io import datasets
from updiff.methods import assembly, stages
from updiff.training import data
from updiff.training.loop import Trainer, micro_batches
from updiff.training.losses import Denoising

TRAINING_STEPS = 10  # of which the first two warm up


def site(size: int) -> tuple[Image.Image, Image.Image]:
    rng = np.random.default_rng(0)
    plan = (rng.random((size // 32,) * 2) > 0.8).repeat(32, 0).repeat(32, 1)
    return Image.fromarray(rng.integers(0, 256, (size, size, 3), np.uint8)), Image.fromarray(plan)


def our_sampler(predictor: Predictor) -> Callable:
    images = site(predictor.config.tile)
    return lambda steps, on_step: predictor.predict(
        *images, steps=steps, progress=lambda done: done == 1 or on_step()
    )


def our_trainer(trainer: Trainer, config: Config) -> Callable[[], torch.Tensor]:
    """A step, which gives its loss. The batch is made beforehand, as the loop's threads make it."""
    with tempfile.TemporaryDirectory() as name:
        pre, plan = Path(name) / "pre.png", Path(name) / "plan.png"
        for image, path in zip(site(config.tile), (pre, plan), strict=True):
            image.save(path)
        examples = data.paper_examples([datasets.Scene("site", pre, pre, plan)], config, 0)
        hyper = trainer.hyper
        batch = micro_batches(examples, range(hyper.batch), hyper.micro_batch, trainer.ranks)

    def step() -> torch.Tensor:
        loss = sum(values["loss"].detach() for values in trainer.accumulate(batch))
        trainer.state.update()
        return loss

    return step


def sampling_times(sample: Callable, device: torch.device, steps: int) -> dict[str, float]:
    sample(1, lambda: None)
    start, times = now(device), []
    sample(steps, lambda: times.append(now(device)))
    return {"image": now(device) - start, "step": median_step(times)}


def training_time(step: Callable, device: torch.device, steps: int) -> float:
    times = []
    for _ in range(steps):
        step()
        times.append(now(device))
    return median_step(times)


def median_step(ends: list[float]) -> float:
    """From the times at which steps ended. The first two warm up."""
    return statistics.median(b - a for a, b in pairwise(ends[1:]))


def measure(side: str, job: str, folder: Path, device: torch.device, steps: int) -> None:
    if side != "peer":  # UP-Diff's commands do this; the tuned peer borrows it
        reuse_freed_memory()
    dtype, report = pick_dtype(device), {}
    if side != "UP-Diff":
        from benchmarks import peer

        work = (peer.sampler if job == "sampling" else peer.trainer)(device, dtype)
    elif job == "sampling":
        start = now(device)
        predictor = updiff.load(folder / "levir", device)
        report["load"] = now(device) - start
        work = our_sampler(predictor)
    else:
        task, hyper = (
            Denoising(assembly.read_model(folder / "sysu")),
            replace(stages.PAPER, batch=1),
        )
        work = our_trainer(Trainer(task, hyper, Ranks(device), dtype), task.model.config)
    if job == "sampling":
        report |= sampling_times(work, device, steps)
    else:
        report["step"] = training_time(work, device, TRAINING_STEPS)
    if device.type == "cuda":
        report["GiB"] = torch.cuda.max_memory_allocated(device) / 2**30
    print(json.dumps(report))


def compare(device: torch.device, jobs: list[str], steps: int) -> None:
    print(f"{device}, {pick_dtype(device)}, {torch.get_num_threads()} threads")
    rows = {
        "sampling": {"step": "One guided step, 512 px", "image": f"One image of {steps} steps"},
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
            options = "--device", device, "--steps", steps
            results = {
                side: run("-m", __spec__.name, *options, "--measure", side, job, folder)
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
    parser.add_argument("--steps", type=int, default=12, help="of each side's image; 4 or more")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(*args.measure[:2], Path(args.measure[2]), pick_device(args.device), args.steps)
    else:
        compare(
            pick_device(args.device),
            [args.only] if args.only else ["sampling", "training"],
            args.steps,
        )
