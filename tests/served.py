"""sample.py --serve in a thread, and the plans and files that the page's tests share."""

import http.client
import io
import json
import queue
import threading
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image

from tests import standins
from tests.test_planner import TINY
from updiff.commands.sample import main
from updiff.io import models

for module in ("rasterio", "pyogrio", "shapely"):
    pytest.importorskip(module)

PHOTO = standins.scene(0, 400, 600)[0]


def box(left, top, width=12, depth=18, kind="building", **details):
    ring = [[left, top], [left + width, top], [left + width, top + depth], [left, top + depth]]
    return {"kind": kind, "form": "area", "rings": [ring], **details}


def pixels(data):
    return np.array(Image.open(io.BytesIO(data) if isinstance(data, bytes) else data))


class Served:
    def __init__(self, model, folder, monkeypatch):
        from updiff.page.server import Server

        self.model, self.folder, self.port, self.server = model, folder, 0, None
        self.started, serve = queue.Queue(), Server.serve_forever

        def announced(server):
            self.started.put(server)
            serve(server, 0.01)

        monkeypatch.setenv("UPDIFF_CACHE", str(folder / "cache"))
        monkeypatch.setattr(Server, "serve_forever", announced)
        Image.fromarray(PHOTO).save(folder / "site.png")

    def run(self, *options):
        main([str(x) for x in ("--model", self.model, "--precision", "fp32", *options)])

    def start(self, *options, pre="site.png"):
        """Or start again, on the same port."""
        self.stop()
        options = ["--serve", "--port", self.port, *options]
        options += ["--pre", self.folder / pre] if pre else []
        self.thread = threading.Thread(target=self.run, args=options, daemon=True)
        self.thread.start()
        self.server = self.started.get(timeout=15)
        self.port, self.site = self.server.server_port, self.server.routes.first
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def stop(self):
        if self.server:
            self.server.shutdown()
            self.thread.join()
            self.server = None

    def ask(self, path, body=None, headers=None, **query):
        """The status and the reply."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body) if isinstance(body, dict) else body
        address = f"{path}?{urlencode({'site': self.site} | query)}"
        connection.request("GET" if body is None else "POST", address, body, headers or {})
        response = connection.getresponse()
        read = json.loads if response.headers["Content-Type"] == "application/json" else bytes
        return response.status, read(response.read())

    def open(self, *paths, **query):
        listing = json.dumps([[path.name, path.stat().st_size] for path in paths])
        return self.ask("/open", b"".join(map(Path.read_bytes, paths)), files=listing, **query)[1]

    def picture(self, shapes, seed=0, metres=None):
        """What the page shows."""
        status, made = self.ask("/generate", {"shapes": shapes, "seed": seed, "metres": metres})
        assert status == 200, made
        given = {"metres": metres} if metres else {}
        width, height = self.ask("/site", **given)[1]["size"]
        view = {"top": 0, "left": 0, "bottom": height, "right": width, "step": 1, **given}
        photo, layer = (pixels(self.ask("/view", **view, **more)[1]) for more in ({}, made))
        return np.where(layer[..., 3:], layer, photo)[..., :3]

    def export(self, what, shapes, seed=0, metres=None, **query):
        plan = {"shapes": shapes, "seed": seed, "metres": metres}
        made = self.ask("/export", plan, what=what, **query)[1]
        path = self.folder / f"{what}{made['suffix']}"
        path.write_bytes(self.ask("/file", file=made["file"])[1])
        return path

    def sampled(self, plan, *options, pre="site.png"):
        """What sample.py makes of a plan's file."""
        out = self.folder / f"sampled{Path(pre).suffix}"
        self.run("--pre", self.folder / pre, "--change", plan, "--out", out, *options)
        return out


@pytest.fixture(scope="session")
def planner_folder(tmp_path_factory):
    folder = standins.write_model(replace(TINY, tile=64), tmp_path_factory.mktemp("planner"))
    models.save_part(folder, "updiff", "decoder", {})  # which must be listed; `frozen` holds it
    return folder


@pytest.fixture
def served(planner_folder, tmp_path, monkeypatch):
    """With a model of every kind, unless a test gives it another before it starts."""
    yield (served := Served(planner_folder, tmp_path, monkeypatch))
    served.stop()
