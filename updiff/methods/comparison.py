"""Training every method for the same time and sampling it, through the commands themselves."""

import math
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from updiff.config import BASELINES
from updiff.errors import InputError
from updiff.evaluation.report import table
from updiff.io import datasets
from updiff.methods.stages import METHODS
from updiff.training.checkpoint import Checkpoint
from updiff.training.run import Options

STAGES = {name: METHODS[name, "small"].stages for name in BASELINES}
# As in the paper, UP-Diff has a trained autoencoder. It therefore needs no light decoder.
STAGES["updiff"] = [x for x in METHODS["updiff", "small"].stages if x.part == "diffusion"]
ENDLESS = 10**7  # steps; the budget ends each stage
BF16_VIEWS, OTHER_VIEWS = 32, 8  # what a core encodes in about 25 seconds


@dataclass(frozen=True)
class Comparison:
    """The command line of `updiff compare`, which explains each of these."""

    data: Path
    out: Path
    minutes: float
    jobs: int
    views: int | None
    split: str
    seed: int
    sd: str | None
    device: str
    precision: str
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def threads(self) -> int:
        return max(1, torch.get_num_threads() // self.jobs)

    def shared_views(self) -> int:
        """Unless told otherwise, as many as UP-Diff can encode with most of its time to spare."""
        rate = BF16_VIEWS if self.precision == "bf16" else OTHER_VIEWS
        affordable = rate * self.threads * self.minutes if self.device == "cpu" else Options.views
        return self.views or math.ceil(min(max(affordable, 1), Options.views))

    def identity(self) -> dict[str, object]:
        """What must be the same for a second command to carry this comparison on."""
        names = ("minutes", "threads", "split", "seed", "sd", "device", "precision")
        scenes = [
            scene for x in ("train", self.split) for scene in datasets.find_scenes(self.data, x)
        ]
        return {name: getattr(self, name) for name in names} | {
            "views": self.shared_views(),
            "data": datasets.fingerprint(scenes),
        }

    def launch(self, arguments: list[str], log: Path) -> None:
        """Run one of our commands on a job's share of the cores."""
        command = [sys.executable, "-m", "updiff", *arguments]
        environment = os.environ | {
            "OMP_NUM_THREADS": str(self.threads),
            "UPDIFF_CACHE": str(self.out / "training"),  # no earlier run's latents come for free
            "PYTHONIOENCODING": "utf-8",
        }
        with log.open("ab") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)
        while process.poll() is None and not self.stopping.is_set():
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.5)
        process.terminate()
        if process.wait():
            last = log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"{last.removeprefix('error: ')} (see {log})")

    def call(self, method: str, command: str, /, **options: object) -> None:
        if self.stopping.is_set():
            raise KeyboardInterrupt
        # One write, so that two jobs never share a line.
        print(f"{method}: {command} {options.get('stage', '')}\n", end="", flush=True)
        options |= {name: getattr(self, name) for name in ("data", "seed", "device", "precision")}
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        self.launch([command, *arguments], self.out / "training" / f"{method}.log")

    def run_method(self, method: str) -> None:
        """Do what is left of one method's work."""
        model, predictions = self.out / "models" / method, self.out / "predictions" / method
        options = {"method": method, "dataset": "levir", "preset": "small", "steps": ENDLESS}
        options |= {"views": self.shared_views(), "sd": self.sd if method == "updiff" else None}
        budget = self.minutes / len(STAGES[method])
        for stage in STAGES[method]:
            if not Checkpoint(model, method, stage.part).has_spent(budget):
                shutil.rmtree(predictions, ignore_errors=True)
                self.call(method, "train", stage=stage.name, budget=budget, out=model, **options)
        scenes = datasets.find_scenes(self.data, self.split)
        if not all((predictions / f"{scene.stem}.png").exists() for scene in scenes):
            shutil.rmtree(predictions, ignore_errors=True)  # it may have no record
            self.call(method, "sample", model=model, split=self.split, out=predictions)

    def run(self) -> list[Path]:
        """The folders of predictions. If a method fails, the others are finished first."""
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                # UP-Diff goes first, as it is much the slowest to sample.
                futures = [pool.submit(self.run_method, method) for method in reversed(STAGES)]
                wait(futures)
            finally:
                self.stopping.set()
        for future in futures:
            future.result()
        return [self.out / "predictions" / method for method in STAGES]

    def spent(self) -> str:
        rows = {}
        for method, stages in STAGES.items():
            saved = [Checkpoint(self.out / "models" / method, method, s.part) for s in stages]
            minutes = sum(s.saved_seconds() for s in saved) / 60
            rows[method] = [f"{minutes:.1f}", " + ".join(str(s.saved_step()) for s in saved)]
        title = f"Training, on {self.device} in {self.precision}; threads a method: {self.threads}"
        return table(title, ["Minutes", "Steps"], rows)
