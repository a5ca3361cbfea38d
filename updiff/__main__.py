"""The `updiff` command: the scripts of a clone, for an installed package."""

import sys

from updiff.commands import compare, convert, evaluate, sample, train
from updiff.commands.common import Parser

COMMANDS = {
    "sample": sample,
    "train": train,
    "eval": evaluate,
    "convert": convert,
    "compare": compare,
}


def main() -> None:
    parser = Parser(prog="updiff", description="Each command has a --help of its own.")
    parser.add_argument("command", choices=COMMANDS)
    command = parser.parse_args(sys.argv[1:2]).command
    sys.argv[:2] = [f"updiff {command}"]
    COMMANDS[command].main()


if __name__ == "__main__":
    main()
