"""The one training loop. Data and noise derive from the step, so resuming is exact."""

import math
import signal
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import count
from time import monotonic

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint as recompute
from tqdm import tqdm

from updiff.common.devices import autocast
from updiff.common.pixels import to_pixels
from updiff.common.ranks import Ranks
from updiff.errors import InputError
from updiff.inference import kernels
from updiff.io import images, sheets, weights
from updiff.layers import ResBlock
from updiff.training.checkpoint import Checkpoint
from updiff.training.data import Batch, Dataset
from updiff.training.graphs import Replayed
from updiff.training.optim import Hyperparameters, Muon, TrainState
from updiff.training.task import Task
from updiff.unet import Transformer

VALIDATION_EXAMPLES = 64
PREVIEW_EXAMPLES = 4
FP16_OVERFLOWS = 3  # losses in a row that are not finite; the loss scaler skips such steps

MicroBatches = list[tuple[Batch, float]]  # each with its share of the whole batch


def micro_batches(dataset: Dataset, numbers: range, size: int, ranks: Ranks) -> MicroBatches:
    """This rank's part of a batch. A rank with none still runs one example, which counts for 0."""
    mine = ranks.share(numbers)
    chunks = [mine[start : start + size] for start in range(0, len(mine), size)]
    shared = [(dataset.batch(chunk), len(chunk) / len(numbers)) for chunk in chunks]
    return shared or [(dataset.batch(numbers[:1]), 0.0)]


def batches(
    dataset: Dataset, hyper: Hyperparameters, first: int, ranks: Ranks
) -> Generator[MicroBatches]:
    """Made ahead, in threads: Pillow and NumPy let go of the interpreter while they work."""
    threads = 1 if ranks.device.type == "cpu" else 6
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[MicroBatches]] = deque()
        for step in count(first):
            numbers = range(step * hyper.batch, (step + 1) * hyper.batch)
            ahead.append(pool.submit(micro_batches, dataset, numbers, hyper.micro_batch, ranks))
            if len(ahead) > threads:
                yield ahead.popleft().result()


def use_checkpointing(model: nn.Module) -> None:
    """Compute each block again in the backward pass, rather than keep what is inside it."""
    for module in model.modules():
        if isinstance(module, ResBlock | Transformer) or getattr(module, "is_block", False):
            module.forward = partial(recompute, module.forward, use_reentrant=False)  # type: ignore[method-assign]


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


def weighted(values: Batch, share: float) -> Batch:
    return {name: value.float() * share for name, value in values.items()}


class Trainer:
    def __init__(
        self, task: Task, hyper: Hyperparameters, ranks: Ranks, dtype: torch.dtype
    ) -> None:
        self.task, self.hyper = place(task, ranks.device, dtype), hyper
        self.ranks, self.dtype = ranks, dtype
        self.state = TrainState(task, hyper, ranks.device, dtype)
        self.network: nn.Module = task
        whole = ranks.count == 1 and hyper.batch <= hyper.micro_batch and dtype != torch.float16
        self.can_replay = hyper.static and whole and ranks.device.type == "cuda"
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
        if ranks.count > 1:
            # DDP regroups its buckets after one step, unless it looks for unused parameters. Among
            # three ranks or more that reorders the sums, and a resumed run would differ.
            fixed = ranks.count > 2 and ranks.device.type == "cpu"
            self.network = DistributedDataParallel(
                task, gradient_as_bucket_view=True, find_unused_parameters=fixed
            )

    def on_device(self, batch: Batch) -> Batch:
        return {key: value.to(self.ranks.device) for key, value in batch.items()}

    def total(self, measured: list[Batch], **flags: bool) -> dict[str, float]:
        """Sums over micro-batches and ranks."""
        rows = torch.stack([torch.stack(list(values.values())) for values in measured]).detach()
        sums = torch.cat([rows.sum(0), rows.new_tensor(list(flags.values()))])
        return dict(zip([*measured[0], *flags], self.ranks.sum(sums).tolist(), strict=True))

    def accumulate(self, batch: MicroBatches) -> list[Batch]:
        """Leave the gradient of the whole batch's mean loss in every rank's weights."""
        measured = []
        for index, (micro, share) in enumerate(batch, 1):
            early = index < len(batch) and self.ranks.count > 1
            with self.network.no_sync() if early else nullcontext():  # type: ignore[operator]
                with autocast(self.ranks.device, self.dtype):
                    measured.append(weighted(self.network(self.on_device(micro)), share))
                # DDP takes the mean over ranks, and the shares already add up to one.
                self.state.scaler.scale(measured[-1]["loss"] * self.ranks.count).backward()
        return measured

    def replayed(self, dataset: Dataset) -> Iterator[list[Batch]]:
        """`accumulate` for each step in turn, with the making of its batch, as one CUDA graph."""
        size, parameters = self.hyper.batch, self.state.parameters.values()
        numbers = torch.arange(size, device=self.ranks.device) + self.state.step * size
        for optimizer in self.state.optimizers:
            if isinstance(optimizer, Muon):
                optimizer.descend = Replayed(optimizer.descend)  # type: ignore[method-assign]

        def work() -> tuple[Batch, list[torch.Tensor | None]]:
            (values,) = self.accumulate([(dataset.batch(numbers), 1.0)])  # type: ignore[arg-type]
            return {k: v.detach() for k, v in values.items()}, [p.grad for p in parameters]

        replay = Replayed(work)
        while True:
            values, grads = replay()
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad = grad
            yield [values]
            numbers += size

    @torch.no_grad()
    def validate(self, dataset: Dataset, checkpoint: Checkpoint) -> dict[str, float]:
        numbers = range(min(dataset.distinct, VALIDATION_EXAMPLES))
        with self.state.averaged():
            parts = micro_batches(dataset, numbers, self.hyper.micro_batch, self.ranks)
            with autocast(self.ranks.device, self.dtype):
                measured = [weighted(self.task(self.on_device(x)), share) for x, share in parts]
            values = self.total(measured)
            if self.ranks.leads:
                rows = [self.preview(dataset.batch([n])) for n in numbers[:PREVIEW_EXAMPLES]]
                page = sheets.sheet(rows, self.task.columns, 256)
                images.save(page, checkpoint.preview(self.state.step))
        return weights.prefixed("val_", values)

    def preview(self, example: Batch) -> list[np.ndarray]:
        with autocast(self.ranks.device, self.dtype):
            row = self.task.preview(self.on_device(example))
        return [to_pixels(image.nan_to_num().expand(-1, 3, -1, -1)) for image in row]

    def fit(
        self, data: Sequence[Dataset], checkpoint: Checkpoint, minutes: float, budget: float
    ) -> None:
        """Train from where the stage was saved: to its last step, for `minutes`, or until all its
        runs have taken `budget` minutes. `data` is for training and, if given, for validation."""
        minutes, (train, *val) = min(minutes, budget - checkpoint.seconds() / 60), data
        state, hyper, ranks = self.state, self.hyper, self.ranks
        if checkpoint.path.exists():
            state.load_state_dict(weights.read(checkpoint.path))
            ranks.say(f"{checkpoint.part}: resumed at step {state.step}")
        if ranks.leads:
            checkpoint.rewind_log(state.step)
        deadline, overflows = monotonic() + 60 * minutes, 0
        sharers = ranks if self.task.divisible else Ranks(ranks.device)
        source, copies = batches(train, hyper, state.step, sharers), ranks.count // sharers.count
        replay = self.replayed(train) if self.can_replay else None
        bar = tqdm(
            None,
            checkpoint.part,
            hyper.steps,
            initial=state.step,
            disable=not ranks.leads,
            unit="step",
        )
        with bar, closing(source), deferred_signals() as signals:
            while state.step < hyper.steps:
                batch = [] if replay else [(x, share / copies) for x, share in next(source)]
                while True:
                    measured = next(replay) if replay else self.accumulate(batch)
                    values = self.total(measured, stop=bool(signals), late=monotonic() > deadline)
                    if not (math.isfinite(values["loss"]) and state.backs_off()):
                        break
                stop, late = values.pop("stop"), values.pop("late")
                overflows = 0 if math.isfinite(values["loss"]) else overflows + 1
                may_skip = state.scaler.is_enabled() and overflows <= FP16_OVERFLOWS
                if overflows and not (may_skip and state.updates()):
                    raise InputError(
                        f"the loss is not finite at step {state.step + 1}; the last checkpoint "
                        "is kept (in fp16, try --precision fp32)"
                    )
                state.update()
                due = late or state.step == hyper.steps or state.step % hyper.save_every == 0
                scores = self.validate(val[0], checkpoint) if due and val and not stop else {}
                if ranks.leads:
                    checkpoint.record(state.step, values | scores)
                    if due or stop:
                        checkpoint.save(state)
                bar.set_postfix(values, refresh=False)
                bar.update()
                if stop or late:
                    break
            stopped = ranks.sum(torch.tensor(len(signals), device=ranks.device)).item()
        if stopped:
            ranks.say(f"{checkpoint.part}: saved at step {state.step}; the same command carries on")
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
