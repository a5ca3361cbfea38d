"""Train all eight methods at small size for the same time, then sample and score each of them.
The same command again carries on."""

import argparse
import signal
from collections.abc import Sequence
from pathlib import Path

from updiff.commands import evaluate
from updiff.commands.common import Parser, number


def parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="ROOT", help="pairs at 0.5 m a pixel")
    add("--out", type=Path, required=True, metavar="DIR", help="for models, predictions and report")
    add("--minutes", type=number(float, 0), default=15, metavar="M", help="a method (default: 15)")
    add("--jobs", type=number(int, 1), default=1, metavar="N", help="methods that share the cores")
    add("--split", default="test", help="to score on (default: test)")
    add("--seed", type=number(int, 0), default=0, metavar="N", help="default: 0")
    add("--sd", help="a local copy of the autoencoder that UP-Diff's views are encoded with")
    parser.add_hardware()
    return parser


def compare(args: argparse.Namespace) -> None:
    from updiff.baselines.compare import Comparison

    def given(*names: str) -> list[str]:
        return [f"--{name}={value}" for name in names if (value := getattr(args, name))]

    def score(folders: list[Path], report: Path) -> None:
        options = given("data", "split", "device", "precision")
        evaluate.main(
            [*options, f"--out={report}", "--pred", *(str(f.absolute()) for f in folders)]
        )

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    hardware = given("device", "precision")
    passed_on = {"train": hardware + given("sd"), "sample": hardware}
    shared = (args.data, args.out, args.minutes, args.jobs, args.split, args.seed)
    Comparison(*shared, passed_on).run(score)


def main(argv: Sequence[str] | None = None) -> None:
    parser().run(compare, argv)
