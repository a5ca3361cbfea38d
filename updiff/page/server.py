"""The drawing page's server. It listens on loopback, and answers only its own page."""

import io
import json
import tempfile
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from PIL import Image

from updiff.errors import InputError
from updiff.io import images
from updiff.io.masks import read_mask
from updiff.page.studio import Studio

MAX_UPLOAD = 128 * 2**20
FILES = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
}
POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"

Reply = tuple[bytes, str]
Query = dict[str, str]


class Refusal(Exception):
    """Its arguments are a status and a line that says why."""


def as_json(value: object) -> Reply:
    return json.dumps(value).encode(), "application/json"


def as_png(pixels: np.ndarray) -> Reply:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=0)  # loopback is faster than zlib
    return buffer.getvalue(), "image/png"


def parsed(kind: Callable[[str], float], text: str) -> float:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None


class Server(ThreadingHTTPServer):
    def __init__(self, studio: Studio, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), Handler)
        except OSError as error:
            raise InputError(f"port {port}: {error.strerror}; give another --port") from error
        self.studio, self.busy = studio, threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        self.answer(self.get)

    def do_POST(self) -> None:
        self.answer(self.post)

    def answer(self, route: Callable[[str, Query], Reply]) -> None:
        status, url = HTTPStatus.OK, urlsplit(self.path)
        try:
            self.check_origin(url.path)
            body, kind = route(url.path, dict(parse_qsl(url.query)))
        except (Refusal, InputError) as error:
            status = error.args[0] if isinstance(error, Refusal) else HTTPStatus.BAD_REQUEST
            body, kind = as_json({"error": error.args[-1]})
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def check_origin(self, path: str) -> None:
        """The Host check also stops a foreign name that has been pointed at this machine."""
        host = self.headers.get("Host")
        ours = host in [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        same = self.headers.get("Origin") in (None, f"http://{host}")
        embedded = self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and path != "/"
        if not (ours and same) or embedded:
            raise Refusal(HTTPStatus.FORBIDDEN, "only the drawing page itself may ask")

    def get(self, path: str, query: Query) -> Reply:
        studio = self.server.studio
        if path in FILES:
            name, kind = FILES[path]
            return Path(__file__).with_name(name).read_bytes(), kind
        if path == "/site":
            return as_json(studio.describe())
        if path == "/site.png":
            return as_png(studio.photo)
        if path == "/progress":
            return as_json(studio.progress)
        raise Refusal(HTTPStatus.NOT_FOUND, "no such page")

    def post(self, path: str, query: Query) -> Reply:
        action = {"/site": self.upload, "/plan": self.plan, "/generate": self.generate}.get(path)
        if action is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "no such page")
        length = int(parsed(int, self.headers.get("Content-Length", "0")))
        if not 0 <= length <= MAX_UPLOAD:
            limit = f"an upload is limited to {MAX_UPLOAD >> 20} MiB"
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        body = self.rfile.read(length)
        if not self.server.busy.acquire(blocking=False):
            raise Refusal(HTTPStatus.CONFLICT, "still working on the last request")
        try:
            return action(body, query)
        finally:
            self.server.busy.release()

    def upload(self, body: bytes, query: Query) -> Reply:
        metres = parsed(float, query["metres"]) if "metres" in query else None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder) / "upload.tif"  # other formats are known by their content
            path.write_bytes(body)
            try:
                self.server.studio.open(path, metres)
            except InputError as error:
                raise InputError(str(error).removeprefix(f"{path}: ")) from error
        return as_json(self.server.studio.describe())

    def read_plan(self, body: bytes, background: str | None = None) -> np.ndarray:
        plan = read_mask(io.BytesIO(body), background)
        images.check_same_size(
            [("the site", self.server.studio.site.shape), ("the plan", plan.shape)]
        )
        return plan

    def plan(self, body: bytes, query: Query) -> Reply:
        """A saved plan in any form, as a transparent layer that the page can draw on."""
        return as_png(np.dstack([self.read_plan(body) * np.uint8(255)] * 2))

    def generate(self, body: bytes, query: Query) -> Reply:
        studio = self.server.studio
        if query.get("site") != studio.name:
            raise Refusal(
                HTTPStatus.CONFLICT, "another site has been opened since; reload the page"
            )
        alternative = int(parsed(int, query.get("alternative", "0")))
        return as_png(studio.generate(self.read_plan(body, "black"), alternative))

    def log_message(self, format: str, *args: object) -> None:
        pass  # the page asks for its progress several times a second
