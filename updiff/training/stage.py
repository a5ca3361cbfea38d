"""How a method is trained: stages in order, each of which trains one part of its model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import torch

from updiff.config import Settings, preset
from updiff.errors import InputError
from updiff.io.models import Manifest
from updiff.training.data import Dataset
from updiff.training.loop import Trainer, use_checkpointing
from updiff.training.optim import Hyperparameters
from updiff.training.run import Options, Run
from updiff.training.task import Task

ADJUSTABLE = ("steps", "save_every", "batch", "lr", "micro_batch")  # on the command line


@dataclass(frozen=True)
class Stage:
    name: str  # as --stage gives it
    part: str  # of the model: the file that it writes
    task: Callable[[Run], Task]  # the model with its loss
    data: Callable[[Run], Sequence[Dataset]]  # one for each of the run's splits
    hyper: Hyperparameters
    builds_on: str | None = None  # an earlier part, which must not change once this has learnt it
    share: float = 1.0  # of its method's time, in `updiff compare`

    def trainer(self, run: Run) -> Trainer:
        options, device = run.options, run.ranks.device
        given = {name: value for name in ADJUSTABLE if (value := getattr(options, name))}
        torch.manual_seed(options.seed)
        task, checkpointing = self.task(run), options.checkpointing
        if checkpointing is None and options.preset == "paper" and device.type == "cuda":
            checkpointing = torch.cuda.mem_get_info(device)[1] < 30 * 2**30
        if checkpointing:
            use_checkpointing(task)
        return Trainer(task, replace(self.hyper, **given), run.ranks, run.dtype)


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

    def chosen(self, options: Options) -> list[Stage]:
        if options.stage is None or options.method == "dminet":
            return self.stages
        if found := [stage for stage in self.stages if stage.name == options.stage]:
            return found
        names = " and ".join(stage.name for stage in self.stages)
        raise InputError(f"{options.method} has no {options.stage} stage, only {names}")

    def is_settled(self, stage: Stage, run: Run) -> bool:
        """Whether a later stage has built on this one, or it has spent its budget."""
        options, saved = run.options, run.checkpoint
        for later in self.stages:
            if later.builds_on == stage.part and saved(later.part).saved_step():
                note = (
                    f"{stage.part}: left as it is, because the {later.part} stage has built on it"
                )
                if options.stage:
                    raise InputError(f"{options.out}: {note}; name another --out")
                run.ranks.say(note)
                return True
        spent = saved(stage.part).has_spent(options.budget)
        run.ranks.wait()  # all have looked before any saves
        if spent:
            run.ranks.say(f"{stage.part}: has spent its budget")
        return spent
