"""The one training loop. Data and noise derive from the step, so resuming is exact."""

import math
import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import count
from time import monotonic

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from updiff import images, kernels, weights
from updiff.devices import autocast, to_pixels
from updiff.errors import InputError
from updiff.ranks import Ranks
from updiff.training.optim import Learner
from updiff.training.run import Stage
from updiff.training.task import Batch, Examples, Recipe, Task

VALIDATION_EXAMPLES = 64
PREVIEW_EXAMPLES = 4
FP16_OVERFLOWS = 3  # in a row; the loss scaler skips such steps

Pieces = list[tuple[Batch, float]]  # micro-batches, each with its share of the whole batch


def pieces(examples: Examples, numbers: range, size: int, ranks: Ranks) -> Pieces:
    """This rank's part of a batch. A rank with none still runs one example, which counts for 0."""
    mine = ranks.share(numbers)
    chunks = [mine[start : start + size] for start in range(0, len(mine), size)]
    shared = [(examples.batch(chunk), len(chunk) / len(numbers)) for chunk in chunks]
    return shared or [(examples.batch(numbers[:1]), 0.0)]


def batches(examples: Examples, recipe: Recipe, first: int, ranks: Ranks) -> Iterator[Pieces]:
    """Made ahead, in threads: Pillow and NumPy let go of the interpreter while they work."""
    threads = 1 if ranks.device.type == "cpu" else 6
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Pieces]] = deque()
        for step in count(first):
            numbers = range(step * recipe.batch, (step + 1) * recipe.batch)
            ahead.append(pool.submit(pieces, examples, numbers, recipe.micro_batch, ranks))
            if len(ahead) > threads:
                yield ahead.popleft().result()


def place(task: Task, device: torch.device, dtype: torch.dtype) -> Task:
    """Frozen layers are stored in the precision that they compute in; all else is fp32."""
    for module in task.modules():
        for name in dict(module.named_buffers(recurse=False)):
            setattr(module, name, module.get_buffer(name).to(device, copy=True))
    owned = [(p, module) for module in task.modules() for p in module.parameters(recurse=False)]
    # Copying lets go of the mapped files. The frozen one is the largest, so it goes first.
    for p, module in sorted(owned, key=lambda pair: pair[0].requires_grad):
        layout = torch.channels_last if p.ndim == 4 else torch.contiguous_format
        cast = isinstance(module, nn.Linear | nn.Conv2d) and not p.requires_grad
        p.data = p.data.to(
            device, dtype if cast else torch.float32, memory_format=layout, copy=True
        )
    if device.type == "cpu":
        kernels.for_cpu_training(task)
    return task


class Trainer:
    def __init__(self, task: Task, recipe: Recipe, ranks: Ranks, dtype: torch.dtype) -> None:
        self.task, self.recipe = place(task, ranks.device, dtype), recipe
        self.ranks, self.dtype = ranks, dtype
        self.learner = Learner(task, recipe, ranks.device, dtype)
        self.network: nn.Module = task
        if ranks.count > 1:
            # DDP regroups its buckets after one step, unless it looks for unused parameters. Among
            # three ranks or more that reorders the sums, and a resumed run would differ.
            fixed = ranks.count > 2 and ranks.device.type == "cpu"
            self.network = DistributedDataParallel(
                task, gradient_as_bucket_view=True, find_unused_parameters=fixed
            )

    def measure(self, network: nn.Module, batch: Batch, share: float) -> Batch:
        with autocast(self.ranks.device, self.dtype):
            values = network({key: value.to(self.ranks.device) for key, value in batch.items()})
        return {name: value.float() * share for name, value in values.items()}

    def total(self, measured: list[Batch], **flags: bool) -> dict[str, float]:
        """Sums over micro-batches and ranks."""
        rows = torch.stack([torch.stack(list(values.values())) for values in measured]).detach()
        sums = torch.cat([rows.sum(0), rows.new_tensor(list(flags.values()))])
        return dict(zip([*measured[0], *flags], self.ranks.sum(sums).tolist(), strict=True))

    def accumulate(self, batch: Pieces) -> list[Batch]:
        """Leave the gradient of the whole batch's mean loss in every rank's weights."""
        measured = []
        for index, piece in enumerate(batch, 1):
            early = index < len(batch) and self.ranks.count > 1
            with self.network.no_sync() if early else nullcontext():  # type: ignore[operator]
                measured.append(self.measure(self.network, *piece))
                # DDP takes the mean over ranks, and the shares already add up to one.
                self.learner.scaler.scale(measured[-1]["loss"] * self.ranks.count).backward()
        return measured

    @torch.no_grad()
    def validate(self, examples: Examples, stage: Stage) -> dict[str, float]:
        numbers = range(min(examples.distinct, VALIDATION_EXAMPLES))
        with self.learner.averaged():
            parts = pieces(examples, numbers, self.recipe.micro_batch, self.ranks)
            values = self.total([self.measure(self.task, *piece) for piece in parts])
            if self.ranks.leads:
                rows = [self.preview(examples.batch([n])) for n in numbers[:PREVIEW_EXAMPLES]]
                page = images.sheet(rows, self.task.columns, 256)
                images.save(page, stage.preview(self.learner.step))
        return weights.prefixed("val_", values)

    def preview(self, example: Batch) -> list[np.ndarray]:
        with autocast(self.ranks.device, self.dtype):
            row = self.task.preview({k: v.to(self.ranks.device) for k, v in example.items()})
        return [to_pixels(image.nan_to_num().expand(-1, 3, -1, -1)) for image in row]

    def fit(self, train: Examples, val: Examples | None, stage: Stage, minutes: float) -> None:
        """Train to the recipe's last step, or for `minutes`, from where the stage was saved."""
        learner, recipe, ranks = self.learner, self.recipe, self.ranks
        if stage.state.exists():
            learner.restore(weights.read(stage.state))
            ranks.say(f"{stage.part}: resumed at step {learner.step}")
        if ranks.leads:
            stage.rewind_log(learner.step)
            if learner.step:  # a kill may have come between the state and the part
                stage.export(learner)
        deadline, overflows = monotonic() + 60 * minutes, 0
        source = batches(train, recipe, learner.step, ranks)
        bar = tqdm(
            None,
            stage.part,
            recipe.steps,
            initial=learner.step,
            disable=not ranks.leads,
            unit="step",
        )
        with bar, deferred_signals() as signals:
            while learner.step < recipe.steps:
                measured = self.accumulate(next(source))
                values = self.total(measured, stop=bool(signals), late=monotonic() > deadline)
                stop, late = values.pop("stop"), values.pop("late")
                overflows = 0 if math.isfinite(values["loss"]) else overflows + 1
                if overflows > (FP16_OVERFLOWS if learner.scaler.is_enabled() else 0):
                    raise InputError(
                        f"the loss is not finite at step {learner.step + 1}; the last checkpoint "
                        "is kept (in fp16, try --precision fp32)"
                    )
                learner.update()
                due = late or learner.step == recipe.steps or learner.step % recipe.save_every == 0
                scores = self.validate(val, stage) if due and val and not stop else {}
                if ranks.leads:
                    stage.record(learner.step, values | scores)
                    if due or stop:
                        stage.save(learner)
                bar.set_postfix(values, refresh=False)
                bar.update()
                if stop or late:
                    break
            stopped = ranks.sum(torch.tensor(len(signals), device=ranks.device)).item()
        if stopped:
            ranks.say(f"{stage.part}: saved at step {learner.step}; the same command carries on")
            raise KeyboardInterrupt


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that all ranks can finish the step and save."""
    received: list[int] = []
    kinds = (signal.SIGINT, signal.SIGTERM)
    before = {
        kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in kinds
    }
    try:
        yield received
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
