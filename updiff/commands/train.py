"""Train UP-Diff, a baseline, or the judge. The same command again carries a run on."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from updiff.commands.common import Parser, number
from updiff.config import BASELINES, SD_14
from updiff.errors import InputError

METHODS = ("updiff", *BASELINES, "dminet")
STAGES = ("vae", "diffusion", "generator", "backbone", "head")


def parser() -> Parser:
    parser, count = Parser(description=__doc__), number(int, 1)
    add = parser.add_argument
    add("--dataset", choices=("levir", "sysu"), required=True, help="whose settings to use")
    add("--data", type=Path, metavar="ROOT", help="the pairs (default: fetch LEVIR-CD)")
    add("--method", choices=METHODS, default="updiff", help="default: updiff; dminet is the judge")
    add("--preset", choices=("paper", "small"), default="paper", help="small trains on a CPU")
    add("--stage", choices=STAGES, help="default: all of the method's; UP-Diff has the first two")
    add("--sd", help=f"for updiff: a file, folder, Hub id or converted model (default: {SD_14})")
    add("--out", type=Path, metavar="MODEL", help="default: runs/METHOD-DATASET-PRESET")
    add("--steps", type=count, metavar="N", help="the last step of each stage that runs")
    add("--minutes", type=number(float, 0), metavar="M", help="end each stage after this long")
    add("--budget", type=number(float, 0), metavar="M", help="the same, but over all its runs")
    add("--save-every", type=count, metavar="N", help="steps between saves, each with validation")
    add("--seed", type=number(int, 0), metavar="N", help="default: 0")
    add("--batch", type=count, metavar="N", help="examples in a step, over all ranks")
    add("--lr", type=number(float, 1e-12), help="the learning rate; lower it to finish a run")
    add("--micro-batch", type=count, metavar="N", help="examples that a rank takes at once")
    add(
        "--checkpointing",
        action=argparse.BooleanOptionalAction,
        help="trade time for memory (default: for the paper preset on a GPU under 30 GiB)",
    )
    add("--views", type=count, metavar="N", help="views that the small preset learns from (2048)")
    parser.add_hardware()
    return parser


def train(args: argparse.Namespace) -> None:
    from updiff.devices import pick_device, pick_dtype, reuse_freed_memory
    from updiff.ranks import Ranks
    from updiff.training import driver, recipes

    if (args.device or "").startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise InputError(
            f"--device {args.device} would put every rank on one GPU; choose GPUs with "
            "CUDA_VISIBLE_DEVICES"
        )
    given = {name: value for name, value in vars(args).items() if value is not None}
    given.setdefault("out", Path("runs") / f"{args.method}-{args.dataset}-{args.preset}")
    device = pick_device(given.pop("device", None))
    dtype = pick_dtype(device, given.pop("precision", None))
    reuse_freed_memory()
    ranks = Ranks.from_environment(device)
    with ranks.connected():
        driver.train(recipes.Options(**given), ranks, dtype)


def main(argv: Sequence[str] | None = None) -> None:
    parser().run(train, argv)
