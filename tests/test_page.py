"""The drawing page: its server, and the whole flow in Chromium."""

import http.client
import io
import json
import os
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.standins import scene
from tests.test_images import saved
from updiff.io.masks import read_mask
from updiff.io.photos import read_photo
from updiff.page.server import MAX_UPLOAD, Server
from updiff.page.studio import Studio

PHOTO = scene(0, 400, 600)[0]


@pytest.fixture
def server(small, tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "site.png")
    studio = Studio(small, small.sampling(), 128)
    studio.open(tmp_path / "site.png", None)
    with Server(studio, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def ask(server, path, body=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address, timeout=60)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, body, named)
    response = connection.getresponse()
    return response.status, response.read()


def houses(*lefts):
    plan = np.zeros(PHOTO.shape[:2], bool)
    for left in lefts:
        plan[100:130, left : left + 30] = True
    return plan


def test_an_edit_redoes_only_its_neighbourhood_and_adds_no_wear(server):
    studio = server.studio
    first = studio.generate(houses(40), 0)
    for left in (400, 430, 460, 490, 520):
        edited = studio.generate(houses(40, left), 0)
        assert np.array_equal(edited[:, :270], first[:, :270])
        assert (edited != first).any(-1)[houses(left)].mean() > 0.95
    assert np.array_equal(studio.generate(houses(40), 0), first)
    assert not np.array_equal(studio.generate(houses(40), 1), first)


def test_only_the_page_itself_is_answered(server):
    assert server.server_address[0] == "127.0.0.1"
    assert ask(server, "/site", Origin=f"http://127.0.0.1:{server.server_port}")[0] == 200
    for foreign in (
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Host": f"elsewhere.example:{server.server_port}"},
        {"Sec_Fetch_Site": "cross-site"},
    ):
        assert ask(server, "/site.png", **foreign)[0] == 403
    assert ask(server, "/../server.py")[0] == 404


def test_bad_requests_leave_it_working(server):
    generate, plan = (
        f"/generate?site={server.studio.name}",
        saved(Image.fromarray(houses(40))).getvalue(),
    )
    status, body = ask(server, "/site", b"not a picture")
    assert status == 400 and json.loads(body)["error"].startswith("not an image")
    assert ask(server, "/site", b"", Content_Length=str(MAX_UPLOAD + 1))[0] == 413
    assert ask(server, "/site", saved(Image.new("1", (5000, 8))).getvalue())[0] == 400
    assert ask(server, "/site?metres=300", plan)[0] == 400
    assert ask(server, generate, saved(Image.new("1", (8, 8))).getvalue())[0] == 400
    assert ask(server, f"{generate}&alternative=x", plan)[0] == 400
    assert ask(server, "/generate?site=stale", plan)[0] == 409
    with server.busy:
        assert ask(server, generate, plan)[0] == 409
    status, body = ask(server, generate, plan)
    assert status == 200 and read_photo(io.BytesIO(body)).shape == PHOTO.shape


@pytest.mark.full
def test_the_whole_flow_in_chromium(server, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    origin, requests, errors = f"http://127.0.0.1:{server.server_port}", [], []
    upload = scene(1, 500)[0]
    Image.fromarray(upload).save(tmp_path / "mine.png")
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=path).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))

        def at(x, y):
            box = page.locator("#plan").bounding_box()
            return box["x"] + x * box["width"] / 500, box["y"] + y * box["height"] / 500

        def drag(tool, start, end):
            page.get_by_label(tool, exact=True).check()
            page.mouse.move(*at(*start))
            page.mouse.down()
            page.mouse.move(*at(*end), steps=4)
            page.mouse.up()

        def download(button, read):
            with page.expect_download() as pending:
                page.click(button)
            return read(pending.value.path())

        def status(text):
            expect(page.locator("#status")).to_contain_text(text, timeout=60_000)

        page.goto(origin)
        status("600 × 400")
        dropped = page.evaluate_handle(
            "() => { const d = new DataTransfer();"
            "d.items.add(new File(['x'], '<b>.png')); return d; }"
        )
        page.dispatch_event("body", "drop", {"dataTransfer": dropped})
        status("<b>.png: not an image")
        page.set_input_files("#file", tmp_path / "mine.png")
        status("500 × 500")

        drag("Rectangle", (20, 20), (100, 60))
        drag("Erase", (60, 0), (60, 80))
        drag("Brush", (20, 120), (80, 120))
        page.get_by_label("Polygon").check()
        page.mouse.click(*at(130, 20))
        page.mouse.click(*at(190, 20))
        page.mouse.dblclick(*at(160, 80))
        drag("Street", (100, 400), (400, 400))
        assert ndimage.label(download("#save-plan", read_mask))[1] == 4 + 16
        page.click("#undo")
        plan = download("#save-plan", read_mask)
        assert plan[40, 30] and plan[40, 90] and plan[120, 50] and plan[40, 160]
        assert not plan[40, 60] and not plan[200:].any()

        page.click("#clear")
        Image.fromarray(plan).save(tmp_path / "earlier.png")
        page.set_input_files("#plan-file", tmp_path / "earlier.png")
        status("Added earlier.png")
        assert np.array_equal(download("#save-plan", read_mask), plan)

        page.dblclick("#generate")
        status("Done in")
        expect(page.locator("#progress")).to_have_attribute("value", "1")
        first = download("#save-result", read_photo)
        assert np.array_equal(first[300:], upload[300:]) and (first != upload)[plan].mean() > 0.9
        page.locator("#split").fill("50")
        expect(page.locator("#after")).to_have_css("clip-path", "inset(0px 0px 0px 50%)")
        for button, label, same in (("#next", "2 of", False), ("#previous", "1 of", True)):
            page.click(button)
            expect(page.locator("#alternative")).to_contain_text(label, timeout=60_000)
            assert np.array_equal(download("#save-result", read_photo), first) == same
    assert not errors and all(url.removeprefix("blob:").startswith(origin) for url in requests)
