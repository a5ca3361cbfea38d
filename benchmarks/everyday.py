"""Everything else that a user waits for, with the bundled model.

python -m benchmarks.everyday [--data ROOT]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import torch
from PIL import Image

import updiff
from benchmarks.common import run
from updiff import config
from updiff.commands.jobs import EXAMPLE_PLAN, EXAMPLE_SITE
from updiff.common.devices import pick_device, pick_dtype, reuse_freed_memory
from updiff.common.ranks import Ranks
from updiff.io import datasets
from updiff.io.plans import PlanSources
from updiff.methods import stages
from updiff.page.studio import Design, Studio
from updiff.page.uploads import read_plan
from updiff.training import loop
from updiff.training.checkpoint import Checkpoint
from updiff.training.run import Options, Run

PHOTO, PLAN = datasets.read_pair(EXAMPLE_SITE, EXAMPLE_PLAN)
LARGE = 20_000


def timed(title: str, job: Callable) -> object:
    start, result = time.perf_counter(), job()
    print(f"{title}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


def command(title: str, *arguments: object) -> None:
    result = run(*arguments)
    print(f"{title}: {result['seconds']:.2f} s, {result['GiB']:.2f} GiB", flush=True)


def built_up(size: int) -> list[Image.Image]:
    """The example, repeated, so that nearly all of the site has to be generated."""
    index = np.ix_(*[np.arange(64, 64 + size) % len(PLAN)] * 2)
    return [Image.fromarray(pixels[index]) for pixels in (PHOTO, PLAN)]


def predictions(folder: Path) -> None:
    model = timed("Loading", updiff.load)
    for size in (256, 1024, 4096):
        timed(f"predict, {size} px, built up", lambda size=size: model.predict(*built_up(size)))
    site, plan = built_up(1024)
    site.save(path := folder / "site.png")
    plan.save(folder / "plan.png")
    studio = Studio(model, model.sampling(), None, lambda *_: "")
    estate = read_plan(PlanSources(folder / "plan.png"), studio.measured(path, None))[0]
    corner = [shape for shape in estate if np.max(shape["rings"][0]) < 200]
    ring = [[400, 400], [415, 400], [415, 420], [400, 420]]
    house = {"kind": "building", "form": "area", "rings": [ring]}
    for where, shapes in (("apart from an estate", corner), ("to 1,024 px built up", estate)):
        before, after = (Design(path, None, drawn, 0) for drawn in (shapes, [*shapes, house]))
        studio.picture(before)
        timed(f"The page: a house added {where}", partial(studio.picture, after))
    timed("The page: Undo", partial(studio.picture, before))


def large_site(folder: Path) -> None:
    grid, strip = rasterio.Affine(0.5, 0, 620_000, 0, -0.5, 3_350_000), np.tile(PHOTO, (1, 40, 1))
    pre, plan = folder / "site.tif", folder / "plan.geojson"
    with rasterio.open(
        pre, "w", "GTiff", LARGE, LARGE, 3, "EPSG:32614", grid, "uint8", tiled=True
    ) as file:
        for top in range(0, LARGE, 500):
            file.write(
                np.moveaxis(strip[:500, :LARGE], -1, 0), window=((top, top + 500), (0, LARGE))
            )
    outline = np.array([(0, 0), (13, 0), (13, 20), (0, 20), (0, 0)])
    houses = [
        [(outline + (620_900 + 800 * street + 18 * n, 3_349_000 - 800 * street)).tolist()]
        for street in range(10)
        for n in range(10)
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32614"}}
    plan.write_text(json.dumps({"type": "MultiPolygon", "coordinates": houses, "crs": crs}))
    options = ["--pre", pre, "--change", plan, "--keep", "--out", folder / "after.tif"]
    command(f"--keep, {LARGE} px, 100 houses in ten places", "sample.py", *options)


def training(root: Path, folder: Path) -> None:
    device = pick_device()
    ranks, dtype = Ranks(device), pick_dtype(device)
    options, splits = Options("levir", folder, views=64), [datasets.find_scenes(root, "train")]
    method = stages.METHODS["updiff", "small"]
    small = Run(replace(options, preset="small"), config.SMALL, splits, ranks, dtype)
    method.start(small)
    stage = method.stages[-1]
    hyper, (examples,) = stage.hyper, stage.data(small)
    trainer = loop.Trainer(stage.task(small), hyper, ranks, dtype)

    def load() -> loop.MicroBatches:
        return loop.micro_batches(examples, range(hyper.batch), hyper.batch, ranks)

    def step() -> None:
        trainer.accumulate(batch)
        trainer.state.update()

    batch = load()
    for _ in range(3):
        step()
    timed("small: loading a batch", load)
    timed("small: a training step", step)
    timed("small: a save", lambda: Checkpoint(folder, "updiff", "diffusion").save(trainer.state))
    (paper,) = stages.whole_scenes(Run(options, config.PAPER, splits, ranks, dtype))
    timed("paper: loading a batch of 8, in one thread", lambda: paper.batch(range(8)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="also time training, --data and eval.py on this")
    root = parser.parse_args().data
    reuse_freed_memory()
    print(f"{pick_device()}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        command("--help", "sample.py", "--help")
        command("sample.py, no arguments", "sample.py", "--out", scratch / "example.png")
        predictions(scratch)
        large_site(scratch)
        if root:
            root, made = root.resolve(), scratch / "updiff"
            training(root, scratch / "run")
            command("sample.py --data", "sample.py", "--data", root, "--out", made)
            command(
                "eval.py", "eval.py", "--data", root, "--pred", made, "--out", scratch / "report"
            )
