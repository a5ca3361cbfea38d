"""Training every method for the same time, then sampling and scoring each, as a user would."""

import json
import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from updiff import data
from updiff.baselines.methods import METHODS
from updiff.errors import InputError
from updiff.evaluation.report import table
from updiff.files import write_text
from updiff.training.run import claimed

STAGES = {name: list(method.stages) for name, method in METHODS.items()}
STAGES["updiff"] = ["vae", "diffusion"]
ENDLESS = 10**7  # steps; the clock ends each stage
TICK = 5  # seconds between two records of the time spent


@dataclass(frozen=True)
class Comparison:
    """The command line of `updiff compare`, which explains each of these."""

    data: Path
    out: Path
    minutes: float
    jobs: int
    split: str
    seed: int
    passed_on: dict[str, list[str]]  # options, by the command that takes them
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def threads(self) -> int:
        return max(1, torch.get_num_threads() // self.jobs)

    def launch(self, arguments: list[str], log: Path, tick: Callable[[], object]) -> None:
        """Run one of our commands on this job's share of the cores."""
        command = [sys.executable, "-m", "updiff", *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": str(self.threads), "PYTHONUTF8": "1"}
        with log.open("ab") as file:
            # In a session of its own, it is told to stop once, by us, and not by the terminal too.
            process = subprocess.Popen(
                command, stdout=file, stderr=file, env=environment, start_new_session=True
            )
        while process.poll() is None:
            if self.stopping.is_set():
                process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK)
            tick()
        if process.returncode:
            last = log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"{last.removeprefix('error: ')} (see {log})")

    def call(
        self,
        method: str,
        command: str,
        tick: Callable[[], object] = lambda: None,
        /,
        **options: object,
    ) -> None:
        if self.stopping.is_set():
            raise KeyboardInterrupt
        options |= {"data": self.data, "seed": self.seed}
        arguments = [f"--{name}={value}" for name, value in options.items()]
        log = self.out / "training" / f"{method}.log"
        self.launch([command, *arguments, *self.passed_on[command]], log, tick)

    def run_method(self, method: str) -> dict[str, Any]:
        """Do what is left of one method's work. Returns the record of what it took."""
        model, path = self.out / "models" / method, self.out / "training" / f"{method}.json"
        record: dict[str, Any] = {"seconds": 0, "done": []}
        if path.exists():
            record = json.loads(path.read_bytes())
        clock = monotonic() - record["seconds"]

        def save(**news: object) -> None:
            record.update(news)
            write_text(path, json.dumps(record))

        def tick() -> None:
            save(seconds=monotonic() - clock)

        stages = STAGES[method]
        options = {"method": method, "dataset": "levir", "preset": "small", "out": model}
        if method == "updiff":  # encoding its views counts, and takes about a fifth of its time
            options["views"] = min(2048, 64 * math.ceil(max(self.minutes, 1) / 4))
        for index, stage in enumerate(stages):
            if stage not in record["done"]:
                print(f"{method}: training the {stage} stage", flush=True)
                left = max(0, self.minutes - record["seconds"] / 60) / (len(stages) - index)
                self.call(
                    method, "train", tick, stage=stage, minutes=left, steps=ENDLESS, **options
                )
                save(done=[*record["done"], stage])
        if "sampling" not in record:
            print(f"{method}: sampling", flush=True)
            start, out = monotonic(), self.out / "predictions" / method
            self.call(method, "sample", model=model, split=self.split, out=out)
            save(sampling=monotonic() - start)
        logs = (log.read_text().count("\n") for log in sorted(model.glob("training/*.jsonl")))
        return record | {"steps": " + ".join(map(str, logs))}

    def run(self, score: Callable[[list[Path], Path], None]) -> None:
        data.find_scenes(self.data, self.split)
        identity = {name: getattr(self, name) for name in ("minutes", "threads", "split", "seed")}
        identity["data"] = data.fingerprint(data.find_scenes(self.data, "train"))
        with claimed(self.out, identity):
            with ThreadPoolExecutor(self.jobs) as pool:
                futures = {method: pool.submit(self.run_method, method) for method in STAGES}
                try:
                    for future in as_completed(futures.values()):
                        future.result()
                finally:
                    self.stopping.set()
            rows = {
                method: [f"{r['seconds'] / 60:.1f}", r["steps"], f"{r['sampling']:.0f}"]
                for method, r in ((method, future.result()) for method, future in futures.items())
            }
            title = f"What each method took, on {self.threads} thread(s)"
            text = table(title, ["Training, min", "Steps", "Sampling, s"], rows)
            write_text(self.out / "report" / "budget.md", text)
            score([self.out / "predictions" / method for method in STAGES], self.out / "report")
            print(text)
