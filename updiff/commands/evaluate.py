"""Score folders of predictions as the paper does, beside the real and the untouched photographs.
Or try a model on whole plans."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import updiff
from updiff.commands.common import Parser
lazy from updiff.common.devices import pick_device, pick_dtype, reuse_freed_memory
lazy from updiff.evaluation import report, scorer
lazy from updiff.planner.report import evaluate_plans


def parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="ROOT", help="the real pairs")
    add("--split", default="test", help="default: test")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--pred", type=Path, nargs="+", metavar="DIR", help="folders with a PNG for each scene")
    either("--plans", metavar="MODEL", help="a model to try, or 'bundled'")
    add("--out", type=Path, required=True, metavar="REPORT", help="a folder for the results")
    add("--judge", type=Path, metavar="MODEL", help="from --method dminet (default: the bundled)")
    add("--pixel-size", type=float, metavar="M", help="in metres, where the files do not say")
    add("--lpips", choices=("vgg", "alex"), default="vgg", help="LPIPS's trunk (default: vgg)")
    add("--inception", type=Path, metavar="FILE", help="FID's weights (default: download them)")
    add("--diversity", action="store_true", help="also the mean LPIPS between the folders")
    parser.add_hardware()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        device = pick_device(args.device)
        dtype = pick_dtype(device, args.precision)
        reuse_freed_memory()
        if args.plans:
            model = None if args.plans == "bundled" else args.plans
            predictor = updiff.load(model, device, args.precision)
            print(evaluate_plans(predictor, args.data, args.split, args.out, args.pixel_size))
            return
        later = partial(scorer.Scorer, args.judge, args.lpips, args.inception, device, dtype)
        where = args.data, args.split, args.pred, args.out
        print(report.evaluate(*where, later, args.diversity, args.pixel_size))
