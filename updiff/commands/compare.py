"""Train all eight methods at small size for the same time, then sample and score each of them.
The same command again carries on."""

import signal
from collections.abc import Sequence
from pathlib import Path

from updiff.commands import evaluate
from updiff.commands.common import Parser, number
lazy from updiff.common.devices import pick_device, pick_dtype, precision_of
lazy from updiff.common.files import write_text
lazy from updiff.methods.comparison import Comparison
lazy from updiff.training.run import claimed


def parser() -> Parser:
    parser, count = Parser(description=__doc__), number(int, 1)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="ROOT", help="pairs at 0.5 m a pixel")
    add("--out", type=Path, required=True, metavar="DIR", help="for models, predictions and report")
    minutes = number(float, 0)
    add("--minutes", type=minutes, default=15.0, metavar="M", help="for each method (default: 15)")
    add("--jobs", type=count, default=1, metavar="N", help="methods that run at once (default: 1)")
    add("--views", type=count, metavar="N", help="crops for each method (default: as time allows)")
    add("--split", default="test", help="the split to score on (default: test)")
    add("--seed", type=number(int, 0), default=0, metavar="N", help="default: 0")
    add("--sd", help="a local copy of the autoencoder that UP-Diff encodes with")
    parser.add_hardware()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        device = pick_device(args.device)
        dtype = pick_dtype(device, args.precision)
        args.device, args.precision = str(device), precision_of(dtype)
        comparison, report = Comparison(**vars(args)), args.out / "report"
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the jobs, as Ctrl-C does
        with claimed(args.out, comparison.identity()):
            folders = [str(folder.absolute()) for folder in comparison.run()]
            shared = [f"--{k}={getattr(args, k)}" for k in ("data", "split", "device", "precision")]
            evaluate.main([*shared, f"--out={report}", "--pred", *folders])
            write_text(report / "budget.md", comparison.spent())
            print(comparison.spent())
