"""Generate a site after its planned change. With no arguments, runs the bundled example."""

import argparse
import gc
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import updiff
from updiff.commands.common import Parser, number
from updiff.config import MIN_MARGIN, SAMPLER_NAMES
from updiff.errors import InputError
lazy from updiff.commands import jobs
lazy from updiff.common.devices import reuse_freed_memory

LAYERS = {
    "street": "new streets",
    "trees": "trees to plant",
    "water": "ponds to dig",
    "clear": "land to clear of whatever stands on it",
    "protect": "land to leave exactly as it is",
    "boundary": "the plot; all outside it is left exactly as it is",
}


def parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="a model folder (default: the bundled one)")
    add("--pre", type=Path, metavar="IMAGE", help="the site today: an image or a GeoTIFF")
    add("--change", type=Path, metavar="MAP", help="buildings, or a whole plan: a mask or vectors")
    for name, meaning in LAYERS.items():
        add(f"--{name}", type=Path, metavar="MAP", help=meaning)
    add("--roof", metavar="COLOUR", help="of new roofs, as in CSS (default: the seed chooses)")
    add("--kind", metavar="FIELD", help="the attribute with the kinds; 'building' if all are")
    add("--where", metavar="SQL", help='use only some features, as in "phase <= 2"')
    add(
        "--background",
        choices=("black", "white", "transparent"),
        help="of a mask that could be read either way round",
    )
    add("--data", type=Path, metavar="ROOT", help="predict every scene of a data set instead")
    add("--split", default="test", help="of --data (default: test)")
    add("--out", type=Path, help="the image to write; for --data, a folder")
    add("--seed", type=number(int, 0), default=0, metavar="N", help="default: 0")
    add(
        "--count",
        type=number(int, 1),
        default=1,
        metavar="K",
        help="alternatives, from seeds N, N+1, …",
    )
    add("--steps", type=int, metavar="N", help="1 to 1000 (default: the model's; 1 if distilled)")
    add("--sampler", choices=SAMPLER_NAMES, help="default: the model's")
    add("--guidance", type=float, metavar="G", help="1 is none (default: the model's)")
    add("--keep", action="store_true", help="rebuild only the surroundings of the plan")
    add(
        "--margin",
        type=number(int, MIN_MARGIN),
        metavar="PX",
        help="how far from the plan --keep may change a pixel (default: the model's reach)",
    )
    add("--pixel-size", type=float, metavar="M", help="in metres (default: the file's or model's)")
    add("--serve", action="store_true", help="start the plan editor, on any --pre and --change")
    add("--port", type=number(int, 0), default=8765, help="of the page; 0 takes any that is free")
    parser.add_hardware()
    return parser


def check(args: argparse.Namespace) -> None:
    planned = any(
        getattr(args, name) for name in ("change", "roof", "kind", "where", "background", *LAYERS)
    )
    if args.data and (args.pre or planned or args.serve):
        raise InputError("--data goes without --pre, --serve and a plan such as --change")
    if not args.serve and bool(args.pre) != planned:
        raise InputError("--pre and a plan, such as --change, go together")
    if not args.serve and (args.pre or args.data) and not args.out:
        raise InputError("--out is needed: say where to write the result")
    if args.margin and not (args.keep or args.serve):
        raise InputError("--margin goes with --keep")
    if args.serve and args.port > 65535:
        raise InputError("--serve takes a --port up to 65535")


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        check(args)
        gc.set_threshold(200_000)  # importing torch makes a great many objects, and little garbage
        reuse_freed_memory()
        # A large model is slow to load, so that waits until the outputs are known to be good.
        load = cache(lambda: updiff.load(args.model, args.device, args.precision))
        if args.serve:
            jobs.serve(args, load)
            return
        source = jobs.data_set if args.data else jobs.one_site if args.pre else jobs.example
        for job in source(args, load):
            predictor = load()
            how = predictor.sampling(job.seed, args.steps, args.sampler, args.guidance)
            recipe = jobs.recipe(args, predictor, how)
            with job.output(recipe) as canvas, jobs.progress_bar(job.title) as progress:
                how = how._replace(progress=progress)
                predictor.render(job.site, job.plan, canvas, how, args.keep, args.margin)  # Eq. 8
