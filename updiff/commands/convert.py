"""Make a model folder from Stable Diffusion 1.4 or 1.5, or from an authors' checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from updiff.commands.common import Parser
from updiff.config import preset
lazy from weights_convert.convert import convert


def parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("sd", metavar="SD", help="a .ckpt or .safetensors, a diffusers-layout folder or a Hub id")
    add(
        "--updiff",
        type=Path,
        metavar="CHECKPOINT",
        help="the authors' weights; SD then gives only CLIP",
    )
    add("--dataset", choices=("levir", "sysu"), default="levir", help="512 px or 256 px tiles")
    add("--out", type=Path, required=True, metavar="MODEL", help="a new folder")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with parser().parsed(argv) as args:
        convert(args.sd, args.out, preset("paper", args.dataset), args.updiff)
        print(f"The model is in {args.out}")
