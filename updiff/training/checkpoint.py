"""What a stage saves: its part of the model, and under `training/` what it takes to carry on."""

import json
import re
from pathlib import Path
from time import monotonic

from safetensors import safe_open

from updiff.common.files import write_text
from updiff.errors import InputError
from updiff.io import models, weights
from updiff.training.optim import TrainState


def exported_step(part: Path) -> int:
    """A part notes its own step, so it is known to be trained whatever else is lost."""
    return int((weights.metadata(part) or {}).get("step", 0))


class Checkpoint:
    """The files of one stage, which trains one part of the model."""

    def __init__(self, folder: Path, method: str, part: str) -> None:
        self.folder, self.method, self.part = folder, method, part
        self.product = folder / f"{part}.safetensors"
        self.path = folder / "training" / f"{part}.safetensors"
        self.log = folder / "training" / f"{part}.jsonl"
        self.clock = folder / "training" / f"{part}.seconds"
        self.began = monotonic() - self.saved_seconds()

    def saved_seconds(self) -> float:
        """What the saved work took, its preparation included. Work that a kill lost is free."""
        try:
            return float(self.clock.read_text())
        except FileNotFoundError, ValueError:
            return 0

    def seconds(self) -> float:
        return monotonic() - self.began

    def has_spent(self, minutes: float) -> bool:
        return self.saved_seconds() > 60 * minutes

    def has_trained(self) -> bool:
        return self.path.exists() or self.clock.exists() or exported_step(self.product) > 0

    def can_resume(self) -> bool:
        """Whether the state is whole, and no older than the part."""
        return self.saved_step() >= max(1, exported_step(self.product))

    def saved_step(self) -> int:
        if not weights.is_whole(self.path):
            return 0
        with safe_open(self.path, "pt") as file:
            return int(file.get_tensor("step"))

    def preview(self, step: int) -> Path:
        return self.folder / "training" / "previews" / f"{self.part}-{step:07}.jpg"

    def rewind_log(self, step: int) -> None:
        """Drop what a killed run logged after its last save."""
        text = self.log.read_text(errors="replace") if self.log.exists() else ""
        lines = re.finditer(r'^{"step": (\d+).*}\n', text, re.MULTILINE)  # those that are whole
        write_text(self.log, "".join(line[0] for line in lines if int(line[1]) <= step))

    def record(self, step: int, values: dict[str, float]) -> None:
        with self.log.open("a") as file:
            print(
                json.dumps({"step": step} | {k: round(v, 5) for k, v in values.items()}), file=file
            )

    def save(self, state: TrainState) -> None:
        """The state goes first: the model's part can always be written again from it."""
        tensors = state.state_dict()
        # A sum is finite only if every term is.
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise InputError(
                f"the weights are not finite at step {state.step}; the last checkpoint is kept"
            )
        weights.write(tensors, self.path)
        self.export(tensors, state.hyper.half)
        write_text(self.clock, f"{self.seconds()}\n")

    def export(self, state: weights.Tensors, half: bool) -> None:
        product = weights.under("weights.model.", state) | weights.under("average.", state)
        if half:
            product = {k: v.half() if v.is_floating_point() else v for k, v in product.items()}
        models.save_part(self.folder, self.method, self.part, product, step=str(int(state["step"])))
