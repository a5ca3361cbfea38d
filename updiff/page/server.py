"""The page's server. It listens on loopback, and answers only its own page."""

import traceback
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from updiff.errors import InputError
from updiff.page.messages import Query, Refusal, Reply, as_json, explained, number
from updiff.page.routes import Routes

MAX_UPLOAD = 128 * 2**20
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
STATIC = Path(__file__).with_name("static")
FILES = {f"/{path.name}": path for path in STATIC.iterdir()} | {"/": STATIC / "page.html"}
POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # a browser asks for all of the page's modules at once

    def __init__(self, routes: Routes, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), Handler)
        except OSError as error:
            raise InputError(f"port {port}: {error.strerror}; give another --port") from error
        self.routes = routes


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def answer(self) -> None:
        status, url = HTTPStatus.OK, urlsplit(self.path)
        try:
            self.check_origin(url.path)
            reply = self.route(url.path, dict(parse_qsl(url.query)))
        except Refusal as refusal:
            status, reply = refusal.args[0], as_json({"error": refusal.args[1]})
        except (InputError, OSError) as error:
            status, reply = HTTPStatus.BAD_REQUEST, as_json(explained(error))
        except Exception as error:  # such as a full GPU; with no reply, the page would ask forever
            traceback.print_exc()
            line = f"the server failed ({type(error).__name__}); its terminal has the details"
            status, reply = HTTPStatus.INTERNAL_SERVER_ERROR, as_json({"error": line})
        with suppress(ConnectionError):  # the page has moved on, or has been closed
            self.send(status, *reply)

    do_GET = do_POST = answer

    def send(self, status: HTTPStatus, body: bytes | Path, kind: str) -> None:
        size = len(body) if isinstance(body, bytes) else body.stat().st_size
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
        else:
            with body.open("rb") as file:
                self.connection.sendfile(file)

    def check_origin(self, path: str) -> None:
        """The Host check also stops a foreign name that has been pointed at this machine."""
        host = self.headers.get("Host")
        ours = host in [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        same = self.headers.get("Origin") in (None, f"http://{host}")
        embedded = self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and path != "/"
        if not (ours and same) or embedded:
            raise Refusal(HTTPStatus.FORBIDDEN, "only the drawing page itself may ask")

    def route(self, path: str, query: Query) -> Reply:
        routes = self.server.routes
        if self.command == "GET" and path in FILES:
            return FILES[path], f"{TYPES[FILES[path].suffix]}; charset=utf-8"
        if self.command == "GET" and path in routes.get:
            return routes.get[path](query)
        if self.command == "POST" and path in routes.post:
            return routes.post[path](query, self.body())
        raise Refusal(HTTPStatus.NOT_FOUND, "no such page")

    def body(self) -> bytes:
        length = number(int, self.headers.get("Content-Length", "0"))
        if not 0 <= length <= MAX_UPLOAD:
            limit = f"an upload is limited to {MAX_UPLOAD >> 20} MiB"
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        return self.rfile.read(length)

    def log_message(self, format: str, *args: object) -> None:
        pass  # the page asks for its progress several times a second
