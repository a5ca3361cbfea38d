"""Writing so that a reader, or a crash, never meets half a file."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from updiff.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has filled it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{secrets.token_hex(8)}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error})") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object of our own writing; an empty one if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def cache_folder() -> Path:
    return Path(os.environ.get("UPDIFF_CACHE") or Path.home() / ".cache" / "updiff")
