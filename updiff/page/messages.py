"""What passes between the page and its server: numbers, replies, and errors in the page's words."""

import io
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from updiff.errors import InputError

Reply = tuple[bytes | Path, str]  # a body, and its media type
Query = dict[str, str]

# The readers' remedies name options of sample.py. For these, the page asks a question instead.
QUESTIONS = {"--pixel-size": "metres", "--background": "background", "--kind building": "kind"}
FOLDER = re.compile(r"\S*[/\\]files[/\\]")  # where uploads are kept, which the user never chose


class Refusal(Exception):
    """Its arguments are a status and a line that says why."""


def as_json(value: object) -> Reply:
    return json.dumps(value).encode(), "application/json"


def as_png(image: Image.Image) -> Reply:
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=0)  # loopback is faster than zlib
    return buffer.getvalue(), "image/png"


def from_json(text: str | bytes, kind: type) -> Any:
    try:
        if isinstance(value := json.loads(text), kind):
            return value
    except ValueError, RecursionError:
        pass
    raise InputError("the request is not one that the page makes")


def number[Number: (int, float)](kind: Callable[[Any], Number], text: object) -> Number:
    try:
        if math.isfinite(value := kind(text)):
            return value
    except ValueError, TypeError, OverflowError:
        pass
    raise InputError(f"{text!r} is not a number")


def explained(error: Exception) -> dict[str, str | None]:
    """The error without folders and command-line options, and the question that would settle it."""
    text = FOLDER.sub("", str(error))
    asks = next((question for option, question in QUESTIONS.items() if option in text), None)
    cause, *remedies = re.sub(r" \([^()]*--[^()]*\)(?=$|;)", "", text).split("; ")
    plain = [clause for clause in remedies if not re.search(r"--\w|sample\.py", clause)]
    return {"error": "; ".join([cause, *plain]), "asks": asks}
