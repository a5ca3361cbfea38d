"""A whole run of train.py: check the data, claim the folder, and take each stage in turn."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import torch

from updiff import data
from updiff.errors import InputError
from updiff.ranks import Ranks
from updiff.training.fetch import fetch
from updiff.training.loop import Trainer
from updiff.training.recipes import Course, JudgeCourse, Options, PaperCourse, SmallCourse
from updiff.training.run import Stage, claimed
from updiff.training.stages import use_checkpointing

IDENTITY = ("method", "preset", "dataset", "sd", "seed", "batch", "views")  # a run keeps these
ADJUSTABLE = ("steps", "save_every", "batch", "lr", "micro_batch")  # of a recipe


def kind_of_course(options: Options) -> type[Course]:
    if options.method == "updiff":
        return PaperCourse if options.preset == "paper" else SmallCourse
    if options.method == "dminet":
        return JudgeCourse
    from updiff.baselines.course import BaselineCourse

    return BaselineCourse


def read_splits(options: Options, ranks: Ranks) -> list[list[data.Scene]]:
    """Read everything once, to find now what would otherwise stop the run hours later."""
    root = options.data or fetch(options.dataset)
    splits = [data.find_scenes(root, "train")]
    try:
        splits.append(data.find_scenes(root, "val"))
    except data.NoSuchSplit:
        ranks.say(f"{root} has no val split, so there will be no validation or previews")
    scenes = [scene for split in splits for scene in split]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda index: len(scenes[index].read()), ranks.share(range(len(scenes)))))
    ranks.wait()
    return splits


def chosen_parts(course: Course) -> list[str]:
    stage, method = course.options.stage, course.options.method
    if stage is None or method == "dminet":
        return list(course.parts.values())
    if stage not in course.parts:
        raise InputError(f"{method} has no {stage} stage, only {' and '.join(course.parts)}")
    return [course.parts[stage]]


def checkpoints_blocks(options: Options, device: torch.device) -> bool:
    if options.checkpointing is not None:
        return options.checkpointing
    tight = device.type == "cuda" and torch.cuda.mem_get_info(device)[1] < 30 * 2**30
    return tight and options.preset == "paper"


def train_part(course: Course, part: str, splits: list[list[data.Scene]]) -> None:
    options, ranks = course.options, course.ranks
    for later, earlier in course.builds_on.items():
        if earlier == part and Stage(options.out, options.method, later).saved_step():
            message = f"{part}: left as it is, because the {later} stage has built on it"
            if options.stage:
                raise InputError(f"{options.out}: {message}; name another --out")
            ranks.say(message)
            return
    stage = Stage(options.out, options.method, part)
    spent = stage.has_spent(options.budget)
    ranks.wait()  # all have looked before any saves
    if spent:
        ranks.say(f"{part}: has spent its budget")
        return
    chosen = {name: value for name in ADJUSTABLE if (value := getattr(options, name))}
    train, *val = course.examples(part, splits)
    torch.manual_seed(options.seed)
    task = course.task(part)
    if checkpoints_blocks(options, ranks.device):
        use_checkpointing(task)
    trainer = Trainer(task, replace(course.recipe(part), **chosen), ranks, course.dtype)
    minutes = min(options.minutes, options.budget - stage.seconds() / 60)
    trainer.fit(train, val[0] if val else None, stage, minutes)


def train(options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
    course, started = kind_of_course(options)(options, ranks, dtype), options.out / "config.json"
    parts, splits = chosen_parts(course), read_splits(options, ranks)
    identity = {name: getattr(options, name) for name in IDENTITY}
    identity["data"] = data.fingerprint(splits[0])
    with claimed(options.out, identity) if ranks.leads else nullcontext():
        if ranks.leads and not started.exists():
            course.start()
        ranks.wait()
        if not started.exists():
            raise InputError(f"{options.out}: every node must see this folder; use a shared disk")
        for part in parts:
            train_part(course, part, splits)
    ranks.say(f"The model is in {options.out}")
