"""A run's folder: a model, and under `training/` what it takes to carry on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import filelock
from safetensors import safe_open

from updiff import checkpoint, weights
from updiff.errors import InputError
from updiff.files import write_text
from updiff.training.optim import Learner


@contextmanager
def claimed(folder: Path, identity: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for this run. It must be new, or this same run's."""
    record = folder / "training" / "run.json"
    lock_file = record.with_name("lock")
    ours = record.exists() or lock_file.exists()
    if not ours and any(not path.is_dir() for path in folder.rglob("*")):
        raise InputError(
            f"{folder}: holds other files; name a new --out (a converted model goes to --sd)"
        )
    record.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder}: another run is training here now") from None
    with lock:
        before = json.loads(record.read_bytes()) if record.exists() else {}
        if differing := [key for key in before if identity.get(key) != before[key]]:
            key = differing[0]
            if any(folder.rglob("training/[!.]*.safetensors")):
                raise InputError(
                    f"{folder}: holds a different run ({key} was {before[key]}, and is now "
                    f"{identity.get(key)}); name another --out"
                )
            (folder / "config.json").unlink(missing_ok=True)  # it has trained nothing: start over
        write_text(record, json.dumps(identity, indent=2) + "\n")
        for leftover in [*folder.rglob(".partial-*"), *folder.rglob(".tmp*")]:  # of a killed save
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        yield


class Stage:
    """The files of one stage, which trains one part of the model."""

    def __init__(self, folder: Path, method: str, part: str) -> None:
        self.folder, self.method, self.part = folder, method, part
        self.state = folder / "training" / f"{part}.safetensors"
        self.log = folder / "training" / f"{part}.jsonl"
        self.clock = folder / "training" / f"{part}.seconds"
        self.began = monotonic() - self.saved_seconds()

    def saved_seconds(self) -> float:
        """What the saved work took, its preparation included. Work that a kill lost is free."""
        return float(self.clock.read_text()) if self.clock.exists() and self.state.exists() else 0

    def seconds(self) -> float:
        return monotonic() - self.began

    def has_spent(self, minutes: float) -> bool:
        return self.saved_seconds() > 60 * minutes

    def saved_step(self) -> int:
        if not self.state.exists():
            return 0
        with safe_open(self.state, "pt") as file:
            return int(file.get_tensor("step"))

    def preview(self, step: int) -> Path:
        return self.folder / "training" / "previews" / f"{self.part}-{step:07}.jpg"

    def rewind_log(self, step: int) -> None:
        """Drop what a killed run logged after its last save."""
        whole = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        write_text(self.log, "".join(f"{x}\n" for x in whole if json.loads(x)["step"] <= step))

    def record(self, step: int, values: dict[str, float]) -> None:
        with self.log.open("a") as file:
            print(
                json.dumps({"step": step} | {k: round(v, 5) for k, v in values.items()}), file=file
            )

    def save(self, learner: Learner) -> None:
        """The state goes first: the model's part can always be written again from it."""
        state = learner.state()
        # A sum is finite only if every term is.
        if not all(tensor.sum().isfinite() for tensor in state.values()):
            raise InputError(
                f"the weights are not finite at step {learner.step}; the last checkpoint is kept"
            )
        weights.write(state, self.state)
        self.export(learner)
        write_text(self.clock, f"{self.seconds()}\n")

    def export(self, learner: Learner) -> None:
        product = learner.task.product() | learner.average
        if learner.recipe.half:
            product = {k: v.half() if v.is_floating_point() else v for k, v in product.items()}
        checkpoint.save_part(self.folder, self.method, self.part, product)
