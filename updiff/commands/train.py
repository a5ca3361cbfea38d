"""Train UP-Diff, a baseline, or a scorer. The same command again carries a run on."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from updiff.commands.common import Parser, number
from updiff.config import BASELINES, SD_14
from updiff.errors import InputError
lazy from updiff.common.devices import describe, pick_device, pick_dtype, reuse_freed_memory
lazy from updiff.common.ranks import Ranks
lazy from updiff.methods import stages
lazy from updiff.training.recovery import prepare
lazy from updiff.training.run import Options, Run, at_scale, read_splits

METHODS = ("updiff", *BASELINES, "dminet", "cover")
STAGES = ("vae", "diffusion", "decoder", "generator", "backbone", "head")
PRESETS = ("paper", "small", "planner")
LAYERS = {"change": "buildings", "street": "streets", "trees": "trees", "water": "water"}


def parser() -> Parser:
    parser, count = Parser(description=__doc__), number(int, 1)
    add = parser.add_argument
    add("--dataset", choices=("levir", "sysu"), help="use the paper's setup for it")
    add("--data", type=Path, metavar="ROOT", help="the pairs (default: fetch LEVIR-CD)")
    add("--site", type=Path, nargs="+", metavar="ORTHO", help="learn from photographs of one date")
    for option, things in LAYERS.items():
        add(f"--{option}", type=Path, nargs="+", metavar="LAYER", help=f"the {things} on --site")
    add("--pixel-size", type=float, metavar="M", help="in metres, where the files do not say")
    add("--from", dest="start", metavar="MODEL", help="train on from this model, or 'bundled'")
    add(
        "--method", choices=METHODS, default="updiff", help="dminet is the judge; cover labels land"
    )
    add("--preset", choices=PRESETS, help="default: paper, or for --site and --from, planner")
    add("--stage", choices=STAGES, help="train only this one (default: all of the method's)")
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
        help="trade time for memory (default: for the paper preset on a GPU that needs it)",
    )
    add("--views", type=count, metavar="N", help="crops for the small preset (default: 2048)")
    parser.add_hardware()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        # `Trainer.fit` minimises each stage's loss. The denoiser's, Eq. 7, is in `UPDiff.loss`.
        options = Options(**given(args))
        method = stages.method_of(options)
        chosen = method.chosen(options)
        device = pick_device(args.device, needs_gpu=options.preset == "paper")
        dtype, ranks = pick_dtype(device, args.precision), Ranks.from_environment(device)
        reuse_freed_memory()
        ranks.say(f"Training on {describe(device, dtype)}; ranks: {ranks.count}")
        with ranks.connected():
            config, splits = method.config(options), read_splits(options, ranks)
            run = Run(options, at_scale(config, splits, options), splits, ranks, dtype)
            with run.folder(partial(prepare, method)):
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
    layers = {option: getattr(args, option) for option in LAYERS if getattr(args, option)}
    if bool(args.site) == bool(args.dataset) or (args.site and args.data):
        raise InputError("give either --dataset, with any --data, or --site")
    if layers and not args.site:
        raise InputError(f"--{next(iter(layers))} goes with --site")
    is_planner = args.site or args.start or args.method == "cover"
    preset = args.preset or ("planner" if is_planner else "paper")
    if args.site and (args.method, preset) != ("updiff", "planner"):
        raise InputError("--site trains UP-Diff's planner preset, and no other")
    out = args.out or Path("runs") / f"{args.method}-{args.dataset or 'site'}-{preset}"
    values = vars(args) | dict.fromkeys(("device", "precision", *LAYERS))
    chosen = {name: value for name, value in values.items() if value is not None}
    return chosen | {"dataset": args.dataset, "out": out, "preset": preset, "layers": layers}
