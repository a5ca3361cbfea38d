"""What the planner preset's rows in the table of stages are made of."""

from dataclasses import asdict
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import cast

from updiff.config import Settings
from updiff.errors import InputError
from updiff.inference.cover import PIXEL_SIZE, read_cover
from updiff.io import weights
from updiff.io.models import BUNDLED, Manifest
from updiff.methods.assembly import assemble, read_config
from updiff.planner import photos
from updiff.planner.examples import CoverExamples, PlanExamples
from updiff.planner.model import PlannerUPDiff
from updiff.planner.views import Views
from updiff.training.data import Dataset
from updiff.training.run import Options, Run


def origin(options: Options) -> Path:
    """The model that a run starts from. A run from nothing takes only its land-cover network."""
    return BUNDLED / "model" if options.start in (None, "bundled") else Path(str(options.start))


def config_of_origin(options: Options) -> Settings:
    config = read_config(origin(options))
    if not config.inpaints:
        raise InputError(
            f"--from {options.start}: not a model of the planner preset; leave --from out to "
            "train one from nothing"
        )
    return config


def start(run: Run) -> None:
    out, source = run.options.out, origin(run.options)
    parts = Manifest.read(source, "updiff").parts if run.options.start else ("cover",)
    for part in parts:
        weights.write(weights.read(source / f"{part}.safetensors"), out / f"{part}.safetensors")
    Manifest("updiff", asdict(run.config), parts).write(out)


def start_cover(run: Run) -> None:
    Manifest("cover", {"pixel_size": PIXEL_SIZE}).write(run.options.out)


def model(run: Run, *needs: str) -> PlannerUPDiff:
    """The run's model as it stands, with first weights for what is not trained yet."""
    out, fresh = run.options.out, PlannerUPDiff(read_config(run.options.out))
    manifest = Manifest.read(out, "updiff")
    manifest.require(list(needs), out)
    tensors = fresh.state_dict() | fresh.first_weights()
    if (first_stage := run.checkpoint("encoder").path).exists():
        decoder = weights.under("weights.decoder.", weights.read(first_stage))
        tensors |= weights.prefixed("decoder.", decoder)
    return cast(PlannerUPDiff, assemble(fresh.config, tensors | manifest.tensors(out), out))


@lru_cache(maxsize=1)  # a run's stages share them
def views(run: Run) -> list[Views]:
    options, device = run.options, run.ranks.device
    net = None if options.method == "cover" else read_cover(options.out).to(device)
    splits = [photos.scene_photos(scenes, net) for scenes in run.splits]
    if options.site and net:
        layers = photos.layers_of_each(options.site, options.layers)
        splits = [
            chain.from_iterable(
                photos.site_photos(*pair, options.pixel_size, run.config, net)
                for pair in zip(options.site, layers, strict=True)
            )
        ]
    return [Views(photos.within_limit(split), run.config.tile, device) for split in splits]


def plans(run: Run, turned: float) -> list[Dataset]:
    return [PlanExamples(split, run.options.seed, turned) for split in views(run)]


def covers(run: Run) -> list[Dataset]:
    return [CoverExamples(split, run.options.seed) for split in views(run)]
