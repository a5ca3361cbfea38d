"""Train UP-Diff, a baseline, or the judge. The same command again carries a run on."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from updiff.commands.common import Parser, number
from updiff.config import BASELINES, SD_14
from updiff.errors import InputError

METHODS = ("updiff", *BASELINES, "dminet")
STAGES = ("vae", "diffusion", "generator", "backbone", "head")


def parser() -> Parser:
    parser, count = Parser(description=__doc__), number(int, 1)
    add = parser.add_argument
    add("--dataset", choices=("levir", "sysu"), required=True, help="use the paper's setup for it")
    add("--data", type=Path, metavar="ROOT", help="the pairs (default: fetch LEVIR-CD)")
    add("--method", choices=METHODS, default="updiff", help="default: updiff; dminet is the judge")
    add("--preset", choices=("paper", "small"), default="paper", help="small trains on a CPU")
    add("--stage", choices=STAGES, help="default: all of the method's; UP-Diff has the first two")
    add("--sd", help=f"for updiff: a file, folder, Hub id or converted model (default: {SD_14})")
    add("--out", type=Path, metavar="MODEL", help="default: runs/METHOD-DATASET-PRESET")
    add("--steps", type=count, metavar="N", help="the last step of each stage that runs")
    add("--minutes", type=number(float, 0), metavar="M", help="end each stage after this long")
    add("--budget", type=number(float, 0), metavar="M", help="minutes a stage, over all its runs")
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
    add("--views", type=count, metavar="N", help="crops for the small preset (default: 2048)")
    parser.add_hardware()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        from updiff.common.devices import pick_device, pick_dtype, reuse_freed_memory
        from updiff.common.ranks import Ranks
        from updiff.methods import stages
        from updiff.training.run import Options, Run, read_splits

        # `Trainer.fit` minimises each stage's loss. The denoiser's, Eq. 7, is in `UPDiff.loss`.
        options = Options(**given(args))
        method = stages.METHODS[options.method, options.preset]
        device, chosen = pick_device(args.device), method.chosen(options)
        dtype, ranks = pick_dtype(device, args.precision), Ranks.from_environment(device)
        reuse_freed_memory()
        with ranks.connected():
            run = Run(options, method.config(options), read_splits(options, ranks), ranks, dtype)
            with run.folder(method.start):
                for stage in chosen:
                    checkpoint = run.checkpoint(stage.part)  # its clock starts here
                    if not method.is_settled(stage, run):
                        data = stage.data(run)
                        stage.trainer(run).fit(data, checkpoint, options.minutes, options.budget)
            ranks.say(f"The model is in {options.out}")


def given(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, but for those of the hardware."""
    if (args.device or "").startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise InputError(
            f"--device {args.device} would put every rank on one GPU; choose GPUs with "
            "CUDA_VISIBLE_DEVICES"
        )
    out = Path("runs") / f"{args.method}-{args.dataset}-{args.preset}"
    values = vars(args) | {"out": args.out or out, "device": None, "precision": None}
    return {name: value for name, value in values.items() if value is not None}
