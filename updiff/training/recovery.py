"""Making a run's folder ready. What it lacks is made again where that loses nothing."""

import tempfile
from dataclasses import replace
from pathlib import Path

from updiff.common.files import read_record
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.training.checkpoint import exported_step
from updiff.training.run import Run
from updiff.training.stage import Method


def prepare(method: Method, run: Run) -> None:
    """Fill a new run's folder, or mend an old one. Trained weights only give way to newer ones."""
    out, name = run.options.out, run.options.method
    saved = {stage.part: run.checkpoint(stage.part) for stage in method.stages}
    listed = Manifest.read(out, name).parts if read_record(out / "config.json") else None
    trained = {part for part, checkpoint in saved.items() if checkpoint.has_trained()}
    if listed and not method.pretrained:
        trained |= saved.keys() & listed
    for part in sorted(trained):
        if not (saved[part].can_resume() or weights.is_whole(saved[part].product)):
            raise InputError(
                f"{saved[part].product}: missing or damaged, and so is {saved[part].path}; "
                "restore either, or name a new --out"
            )

    given = set(listed or ()) - trained
    if listed is None or not all(weights.is_whole(out / f"{x}.safetensors") for x in given):
        fill(method, run, trained, is_new=listed is None)
    for stage in method.stages:  # a kill, too, can leave a part behind its state
        checkpoint = saved[stage.part]
        in_model = stage.part in (listed or ()) and exported_step(checkpoint.product)
        if checkpoint.can_resume() and checkpoint.saved_step() != in_model:
            checkpoint.export(weights.read(checkpoint.path), stage.hyper.half)

    for stage in method.chosen(run.options):
        checkpoint = saved[stage.part]
        is_over = method.built_on(stage, run) or checkpoint.has_spent(run.options.budget)
        if stage.part in trained and not (checkpoint.can_resume() or is_over):
            raise InputError(
                f"{checkpoint.path}: missing, damaged or out of date, so the stage cannot be "
                f"resumed; {run.way_on()}"
            )


def fill(method: Method, run: Run, trained: set[str], is_new: bool) -> None:
    """Start the run in a scratch folder, and take from there only what is not trained here."""
    out = run.options.out
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as name:
        scratch = Path(name) / "model"
        method.start(replace(run, options=replace(run.options, out=scratch)))
        manifest = Manifest.read(scratch, run.options.method)
        for file in (f"{part}.safetensors" for part in manifest.parts if part not in trained):
            if is_new or not weights.is_whole(out / file):
                (scratch / file).replace(out / file)
        if is_new:
            replace(manifest, parts=tuple(sorted({*manifest.parts, *trained}))).write(out)
