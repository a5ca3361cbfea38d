"""How a method is trained: stages in order, each of which trains one part of its model."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from updiff.config import Settings, preset
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.training.checkpoint import Checkpoint
from updiff.training.data import Dataset
from updiff.training.loop import Trainer, use_checkpointing
from updiff.training.optim import Hyperparameters
from updiff.training.run import Options, Run
from updiff.training.task import Task

ADJUSTABLE = ("steps", "save_every", "batch", "lr", "micro_batch")  # on the command line
HEADROOM = 1.25  # for cuDNN's workspace, DDP's buffers and the allocator's gaps


@dataclass(frozen=True)
class Stage:
    name: str  # as --stage gives it
    part: str  # of the model: the file that it writes
    task: Callable[[Run], Task]  # the model with its loss
    data: Callable[[Run], Sequence[Dataset]]  # one for each of the run's splits
    hyper: Hyperparameters
    builds_on: str | None = None  # an earlier part, which must not change once this has learnt it
    gib: float = 24.0  # its peak on a GPU in 16 bits, without checkpointing; a guess if not given

    def needs_checkpointing(self, micro_batch: int, dtype: torch.dtype, free: int) -> bool:
        """On a GPU with `free` bytes. The weights do not grow with the batch, so this errs high."""
        scale = max(1, micro_batch / self.hyper.micro_batch) * dtype.itemsize / 2
        return HEADROOM * scale * self.gib * 2**30 > free

    def trainer(self, run: Run) -> Trainer:
        options, device = run.options, run.ranks.device
        given = {name: value for name in ADJUSTABLE if (value := getattr(options, name))}
        hyper, saved = replace(self.hyper, **given), run.checkpoint(self.part)
        torch.manual_seed(options.seed)
        task, checkpointing = self.task(run), options.checkpointing
        if options.start and self.part in Manifest.read(options.out, options.method).parts:
            start = weights.read(saved.product)
            weights.check(start, task.product(), options.start, {})
            task.model.load_state_dict(start, strict=False)
        if checkpointing is None and options.preset == "paper" and device.type == "cuda":
            gc.collect()  # the last stage's networks
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(device)[0]
            checkpointing = self.needs_checkpointing(hyper.micro_batch, run.dtype, free)
        if checkpointing:
            run.ranks.say(f"{self.part}: checkpointing, to save memory")
            use_checkpointing(task)
        return Trainer(task, hyper, run.ranks, run.dtype)


def updiff_config(options: Options) -> Settings:
    config = preset(options.preset, options.dataset)
    if options.sd and config.vae.source:
        return replace(config, vae=replace(config.vae, source=options.sd))
    return config


def write_config(run: Run) -> None:
    Manifest(run.options.method, asdict(run.config)).write(run.options.out)


@dataclass(frozen=True)
class Method:
    stages: list[Stage]
    config: Callable[[Options], Settings] = updiff_config
    start: Callable[[Run], None] = write_config  # fills a new run's folder
    pretrained: bool = False  # whether `start` gives it the parts that its stages train

    def chosen(self, options: Options) -> list[Stage]:
        if options.stage is None or options.method == "dminet":
            return self.stages
        if found := [stage for stage in self.stages if stage.name == options.stage]:
            return found
        names = " and ".join(stage.name for stage in self.stages)
        raise InputError(f"{options.method} has no {options.stage} stage, only {names}")

    def built_on(self, stage: Stage, run: Run) -> str | None:
        """The later part, if any, that has learnt this stage's: here, or in the --from model."""
        options = run.options
        folders = [options.out, Path(options.start or options.out)]
        for later in (other.part for other in self.stages if other.builds_on == stage.part):
            if any(Checkpoint(x, options.method, later).has_trained() for x in folders):
                return later
        return None

    def is_settled(self, stage: Stage, run: Run) -> bool:
        """Whether a later stage has built on this one, or it has spent its budget."""
        options = run.options
        if later := self.built_on(stage, run):
            note = f"{stage.part}: left as it is, because the {later} stage has built on it"
            if options.stage:
                raise InputError(f"{options.out}: {note}; name another --out")
            run.ranks.say(note)
            return True
        spent = run.checkpoint(stage.part).has_spent(options.budget)
        run.ranks.wait()  # all have looked before any saves
        if spent:
            run.ranks.say(f"{stage.part}: has spent its budget")
        return spent
