"""What sample.py is asked for, as a series of jobs: the example, one site, or a data set."""

import math
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from updiff.common.pixels import as_trained
from updiff.common.ranks import Ranks
from updiff.errors import InputError
from updiff.inference.predictor import Predictor
from updiff.io import datasets, images, sheets
from updiff.io.models import BUNDLED
from updiff.io.plans import PlanSources
from updiff.io.site import Canvas, Picture, Site, open_site
from updiff.page.server import Server
from updiff.page.studio import Studio

EXAMPLE_SITE, EXAMPLE_PLAN = BUNDLED / "site.jpg", BUNDLED / "plan.png"
SHEET_SIDE = 640
SHEET_COLUMNS = 4

Load = Callable[[], Predictor]


class Job(NamedTuple):
    """One image to make. It is finished by the time that the next is asked for."""

    site: images.Source
    plan: PlanSources
    seed: int
    out: Path | Picture
    title: str = ""  # of its progress bar, if it has one

    def output(self, site: Site) -> AbstractContextManager[Canvas]:
        return site.output(self.out) if isinstance(self.out, Path) else nullcontext(self.out)


def seeds(args: Namespace) -> range:
    return range(args.seed, args.seed + args.count)


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[float], object]]:
    """Shown only if the work takes long, so that an error stands alone."""
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=name, total=100, bar_format=shape, delay=1, disable=not name) as bar:
        yield lambda fraction: bar.update(int(100 * fraction) - bar.n)
        bar.update(100 - bar.n)


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    taken = {identity(path) for path in inputs if path.exists()}
    for path in outputs:
        images.check_format(path)
        if path.is_dir():
            raise InputError(f"{path}: is a folder; name a file")
        if path.exists() and identity(path) in taken:
            raise InputError(f"{path}: is an input, and would be overwritten; name another --out")


def example(args: Namespace, load: Load) -> Iterator[Job]:
    out = args.out or Path("example.png")
    check_outputs([out], [EXAMPLE_SITE, EXAMPLE_PLAN])
    photo, mask = datasets.read_pair(EXAMPLE_SITE, EXAMPLE_PLAN)
    row = {"site (synthetic)": photo, "plan": mask}
    for seed in seeds(args):
        picture = Picture(photo)
        yield Job(EXAMPLE_SITE, PlanSources(EXAMPLE_PLAN), seed, picture)
        row[f"prediction, seed {seed}"] = picture.pixels
    images.save(sheets.gallery(row, len(row), len(photo)), out)
    print(out)


def thumbnail(path: Path) -> np.ndarray:
    site = open_site(path, pixel_size=1)  # any size will do, and a grid with no CRS needs one
    if site.raster:
        return site.raster.overview()
    image = Image.fromarray(site.photo(site.whole))
    image.thumbnail((SHEET_SIDE, SHEET_SIDE))
    return np.asarray(image)


def one_site(args: Namespace, load: Load) -> Iterator[Job]:
    out, several = args.out, args.count > 1
    images.check_format(out)
    paths = {n: out.with_stem(f"{out.stem}-seed{n}") if several else out for n in seeds(args)}
    sheet = out.with_name(f"{out.stem}-sheet.png")
    plan = PlanSources(**{field.name: getattr(args, field.name) for field in fields(PlanSources)})
    inputs = [Path(str(source)) for source in (args.pre, *plan.layers.values())]
    check_outputs([*paths.values(), *[sheet] * several], inputs)
    for seed, path in paths.items():
        yield Job(args.pre, plan, seed, path, path.name)
        print(path)
    if several:
        small = {f"seed {seed}": thumbnail(path) for seed, path in paths.items()}
        images.save(sheets.gallery(small, SHEET_COLUMNS, SHEET_SIDE), sheet)
        print(sheet)


def scene_seed(seed: int, stem: str) -> int:
    """One noise for all scenes would make their predictions alike, and so inflate FID."""
    return (seed * 2**32 + zlib.crc32(stem.encode())) % 2**63


def data_set(args: Namespace, load: Load) -> Iterator[Job]:
    scenes = datasets.find_scenes(args.data, args.split)
    inputs = [path for scene in scenes for path in (scene.site, scene.post, scene.plan)]
    out = args.out.resolve()
    if out.is_dir() and out in (datasets.members(out.parent) or ()):
        raise InputError(f"{args.out}: holds a data set's own images; name another --out")
    folders = {n: args.out / f"seed{n}" if args.count > 1 else args.out for n in seeds(args)}
    check_outputs([f / f"{scene.stem}.png" for f in folders.values() for scene in scenes], inputs)
    config, ranks = load().config, Ranks.from_environment(load().device)
    for index in tqdm(
        ranks.share(range(len(scenes))), unit="scene", disable=not ranks.leads, delay=1
    ):
        scene = scenes[index]
        site, plan = (  # the paper's protocol scores a raw scene at the model's size
            Image.fromarray(pixels if args.pixel_size else as_trained(pixels, config))
            for pixels in datasets.read_pair(scene.site, scene.plan)
        )
        for seed, folder in folders.items():
            yield Job(
                site, PlanSources(plan), scene_seed(seed, scene.stem), folder / f"{scene.stem}.png"
            )
    ranks.say(str(args.out))


def serve(args: Namespace, predictor: Predictor) -> None:
    how = predictor.sampling(args.seed, args.steps, args.sampler, args.guidance)
    studio = Studio(predictor, how, args.margin or math.inf)
    studio.open(args.pre or EXAMPLE_SITE, args.pixel_size)
    with Server(studio, args.port) as server:
        print(f"Draw at http://127.0.0.1:{server.server_port}/ (Ctrl-C ends it)", flush=True)
        server.serve_forever()
