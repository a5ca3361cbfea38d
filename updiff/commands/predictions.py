"""The four jobs of sample.py."""

import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from updiff import data, images
from updiff.checkpoint import BUNDLED
from updiff.config import MARGIN
from updiff.errors import InputError
from updiff.planner.rebuild import rebuilder
from updiff.planner.site import is_georeferenced, open_site
from updiff.predictor import Predictor
from updiff.ranks import Ranks

EXAMPLE_SITE, EXAMPLE_PLAN = BUNDLED / "site.jpg", BUNDLED / "plan.png"
SHEET_SIDE = 640
SHEET_COLUMNS = 4


def load(args: Namespace) -> Predictor:
    return Predictor.open(args.model, args.device, args.precision)


def seeds(args: Namespace) -> range:
    return range(args.seed, args.seed + args.count)


def settings(args: Namespace) -> dict:
    names = ("steps", "sampler", "guidance", "keep", "margin", "pixel_size")
    return {name: getattr(args, name) for name in names}


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[float], object]]:
    """Shown only if the work takes long, so that an error stands alone."""
    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=name, total=100, bar_format=shape, delay=1) as bar:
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


def example(args: Namespace) -> None:
    out = args.out or Path("example.png")
    check_outputs([out], [EXAMPLE_SITE, EXAMPLE_PLAN])
    predictor, (photo, plan) = load(args), images.read_site(EXAMPLE_SITE, EXAMPLE_PLAN)
    made = [predictor.predict(EXAMPLE_SITE, EXAMPLE_PLAN, n, **settings(args)) for n in seeds(args)]
    titles = ["site (synthetic)", "plan", *(f"prediction, seed {seed}" for seed in seeds(args))]
    images.save(images.sheet([[photo, plan, *map(np.asarray, made)]], titles, len(photo)), out)
    print(out)


def one_site(args: Namespace) -> None:
    out, several = args.out, args.count > 1
    images.check_format(out)
    paths = {n: out.with_stem(f"{out.stem}-seed{n}") if several else out for n in seeds(args)}
    sheet = out.with_name(f"{out.stem}-sheet.png")
    check_outputs([*paths.values(), *[sheet] * several], [args.pre, args.change])
    predictor, small = load(args), {}
    for seed, path in paths.items():
        with progress_bar(path.name) as progress:
            if images.has_suffix(path, images.TIFF) and is_georeferenced(args.pre):
                from updiff.planner.geotiff import Raster

                write_geotiff(args, predictor, seed, path, progress)
                if several:
                    small[f"seed {seed}"] = Raster(path).overview()
            else:
                image = predictor.predict(
                    args.pre, args.change, seed, progress=progress, **settings(args)
                )
                images.save(image, path)
                image.thumbnail((SHEET_SIDE, SHEET_SIDE))
                small[f"seed {seed}"] = np.asarray(image)
        print(path)
    if several:
        images.save(images.gallery(small, SHEET_COLUMNS, SHEET_SIDE), sheet)
        print(sheet)


def write_geotiff(
    args: Namespace,
    predictor: Predictor,
    seed: int,
    path: Path,
    progress: Callable[[float], object],
) -> None:
    """Never holds the whole site."""
    from updiff.planner.geotiff import Raster

    how = predictor.sampling(seed, args.steps, args.sampler, args.guidance)
    site = open_site(args.pre, args.change, args.pixel_size)
    job = rebuilder(predictor, site, args.keep, args.margin)
    with Raster(args.pre).output(path) as output:
        job.run(how._replace(progress=progress), output)


def scene_seed(seed: int, stem: str) -> int:
    """One noise for all scenes would make their predictions alike, and so inflate FID."""
    return (seed * 2**32 + zlib.crc32(stem.encode())) % 2**63


def data_set(args: Namespace) -> None:
    scenes = data.find_scenes(args.data, args.split)
    inputs = [path for scene in scenes for path in (scene.pre, scene.post, scene.change)]
    out = args.out.resolve()
    if out.is_dir() and out in (data.members(out.parent) or ()):
        raise InputError(f"{args.out}: holds a data set's own images; name another --out")
    folders = {n: args.out / f"seed{n}" if args.count > 1 else args.out for n in seeds(args)}
    check_outputs([f / f"{scene.stem}.png" for f in folders.values() for scene in scenes], inputs)
    predictor = load(args)
    config, ranks = predictor.config, Ranks.from_environment(predictor.device)
    for index in tqdm(
        ranks.share(range(len(scenes))), unit="scene", disable=not ranks.leads, delay=1
    ):
        scene = scenes[index]
        site = images.read_site(scene.pre, scene.change)
        pre, change = (  # the paper's protocol scores a raw scene at the model's size
            Image.fromarray(p if args.pixel_size else images.as_trained(p, config)) for p in site
        )
        for seed, folder in folders.items():
            image = predictor.predict(pre, change, scene_seed(seed, scene.stem), **settings(args))
            images.save(image, folder / f"{scene.stem}.png")
    ranks.say(str(args.out))


def serve(args: Namespace) -> None:
    from updiff.planner.server import Server
    from updiff.planner.studio import Studio

    predictor = load(args)
    how = predictor.sampling(args.seed, args.steps, args.sampler, args.guidance)
    studio = Studio(predictor, how, args.margin or MARGIN)
    studio.open(args.pre or EXAMPLE_SITE, args.pixel_size)
    with Server(studio, args.port) as server:
        print(f"Draw at http://127.0.0.1:{server.server_port}/ (Ctrl-C ends it)", flush=True)
        server.serve_forever()
