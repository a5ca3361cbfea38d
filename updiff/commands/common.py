"""What the commands share: how they fail, and their common options."""

import argparse
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from updiff.errors import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see --help)\n")

    def add_hardware(self) -> None:
        self.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best one)")
        self.add_argument(
            "--precision", choices=("fp32", "bf16", "fp16"), help="default: what suits the device"
        )

    @contextmanager
    def parsed(self, argv: Sequence[str] | None) -> Iterator[argparse.Namespace]:
        """The arguments. In the block, an error that the user can fix ends in one line."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a path's script
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            yield self.parse_args(argv)
        except InputError as error:
            sys.exit(f"error: {error}")
        except OSError as error:
            sys.exit(
                f"error: {error.filename}: {error.strerror}"
                if error.filename
                else f"error: {error}"
            )
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # torch's, which is not imported here
                raise
            sys.exit("error: the GPU is out of memory; see --help for --micro-batch or --device")
        except KeyboardInterrupt:
            sys.exit(130)


def number(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not kind(text) >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return kind(text)

    parse.__name__ = kind.__name__
    return parse
