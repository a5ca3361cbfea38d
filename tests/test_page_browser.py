"""The plan editor in Chromium, as a planner uses it."""

import json
import os
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from tests.served import PHOTO, pixels, planner_folder, served  # noqa: F401
from tests.standins import scene
from tests.test_georeferenced import rasterio, write_tiff
from tests.test_page import BANDS, DEGREES
from updiff.inference.predictor import Predictor
from updiff.page.studio import Studio

pytestmark = pytest.mark.full
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=15_000)


class Tab:
    def __init__(self, context, url):
        self.page = context.new_page()
        self.page.goto(url)
        self.settle()

    def __getitem__(self, name):
        return self.page.locator(f"#{name}")

    def settle(self):
        expect(self["status"]).to_have_text("Up to date")

    def state(self, expression):
        return self.page.evaluate(f"import('/state.js').then(({{ state }}) => {expression})")

    @property
    def shapes(self):
        return self.state("state.plan.shapes")

    def at(self, x, y):
        """Where on the screen a point is, from its metres."""
        place = "([x, y]) => new DOMPoint(x, y).matrixTransform(map.getScreenCTM()).toJSON()"
        point = self.page.evaluate(place, [x, y])
        return point["x"], point["y"]

    def press(self, *keys):
        self["map"].focus()
        for key in keys:
            self.page.keyboard.press(key)

    def drag(self, start, end):
        self.page.mouse.move(*self.at(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(*end), steps=3)
        self.page.mouse.up()

    def draw(self, kind, *points):
        """Two points are a drag, and any other number are clicks."""
        self[f"tool-{kind}"].click()
        if len(points) == 2:
            return self.drag(*points)
        for point in points[:-1]:
            self.page.mouse.click(*self.at(*point))
        return self.page.mouse.dblclick(*self.at(*points[-1]))

    def type(self, **fields):
        for name, value in fields.items():
            self[name].fill(str(value))
            self[name].blur()

    def save(self, what, folder):
        with self.page.expect_download() as pending:
            self[f"save-{what}"].click()
        pending.value.save_as(path := folder / pending.value.suggested_filename)
        return path

    def drop(self, name, data):
        script = """([name, bytes]) => {
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array(bytes)], name));
            return files; }"""
        files = self.page.evaluate_handle(script, [name, list(data)])
        self.page.dispatch_event("body", "drop", {"dataTransfer": files})

    def picture(self):
        self.settle()
        return self.seen()

    def seen(self):
        """The map, without the plan."""
        self.press("Escape", "Escape", "h")
        self.page.wait_for_timeout(400)  # for the view to rest, and its images to be decoded
        seen = pixels(self["map"].screenshot())
        self.press("h")
        return seen


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        # Redrawn in part, a button's round corner can differ by a level between screenshots.
        yield playwright.chromium.launch(executable_path=path, args=["--disable-partial-raster"])


@pytest.fixture
def context(browser, served):
    """A small laptop's window. No test may raise an error in the page, or ask another host."""
    context, errors, urls = browser.new_context(viewport={"width": 1366, "height": 650}), [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    yield context
    context.close()
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in urls)


@pytest.fixture
def tab(context, served):
    return Tab(context, served.start().url)


def test_the_plan_survives_a_reload_back_a_closed_tab_and_another_browser(tab, served, browser):
    expect(tab["welcome"]).to_be_visible()
    tab.draw("building", (50, 50), (70, 80))
    drawn, context = tab.shapes, tab.page.context
    tab.page.reload()
    expect(tab["houses"]).to_have_text("1")
    tab.page.goto(f"{served.url}/page.css")
    tab.page.go_back()
    tab.settle()
    tab.press("Control+a", "Delete")
    tab.page.close()
    again = Tab(context, served.url)
    again["undo"].click()
    again.settle()
    assert len(drawn) == 1 and again.shapes == drawn
    with browser.new_context() as other:
        assert Tab(other, served.url).shapes == drawn


def test_it_carries_on_through_a_restart_and_another_site_in_another_tab(tab, served, context):
    Image.fromarray(scene(1, 300)[0]).save(served.folder / "other.png")
    second = Tab(context, served.url)
    second["site-file"].set_input_files(served.folder / "other.png")
    expect(second.page).to_have_title("other.png · UP-Diff")
    served.stop()
    for each, corner in ((tab, (50, 50)), (second, (90, 90))):
        each.draw("building", corner)
        expect(each["status"]).to_contain_text("waiting for the server")
    drawn = second.shapes
    second.page.close()  # with an edit that the server has never seen
    served.start(pre=None)
    tab.settle()
    made, saved = (tab.save(what, served.folder) for what in ("result", "plan"))
    assert np.array_equal(pixels(made), pixels(served.sampled(saved)))
    assert Tab(context, second.page.url).shapes == drawn != tab.shapes


def test_two_tabs_on_one_site_share_the_plan(tab, served, context):
    second = Tab(context, served.url)
    tab.draw("building", (50, 50))
    expect(second["houses"]).to_have_text("1")
    second.draw("building", (90, 50))
    expect(tab["houses"]).to_have_text("2")


def test_undo_and_a_loaded_plan_bring_the_same_picture_back(tab, served, browser):
    tab.draw("building", (50, 50))
    first = tab.picture()
    tab.draw("street", (30, 80), (120, 90))
    tab.type(seed=4)
    second, saved = tab.picture(), tab.save("plan", served.folder)
    tab.press("Control+z", "Control+z")
    assert np.array_equal(tab.picture(), first) and (first != second).any()
    tab.page.close()
    served.stop()
    shutil.rmtree(served.folder / "cache")
    with browser.new_context(viewport=tab.page.viewport_size) as other:
        fresh = Tab(other, served.start().url)
        for name in ("once.geojson", "twice.geojson"):
            fresh.drop(name, saved.read_bytes())
            expect(fresh["message"]).to_contain_text(f"Read 2 shapes from {name}")
        assert len(fresh.shapes) == 2 and np.array_equal(fresh.picture(), second)


def test_shapes_are_typed_moved_turned_resized_and_copied(tab):
    tab.draw("building", (50, 50), (80, 70))
    tab.type(width=12, depth=18)
    expect(tab.page.locator(".dimension")).to_have_text("12 × 18 m · 216 m²")
    tab.press("v")
    tab.drag((65, 60), (165, 100))
    tab.drag((171, 109), (179, 121))  # a corner
    ring = np.array(tab.shapes[0]["rings"][0])
    assert np.allclose(ring, [[159, 91], [179, 91], [179, 121], [159, 121]], atol=1)
    tab.page.locator("[data-role=turn]").hover()
    tab.page.mouse.down()
    tab.page.mouse.move(*tab.at(220, 106))
    tab.page.mouse.up()
    assert float(tab["angle"].input_value()) == pytest.approx(90, abs=2)
    tab.type(angle=0, roof="#aa2200", width=20)
    tab.press("Control+d", "Shift+ArrowDown")
    one, two = tab.shapes
    assert np.allclose(np.subtract(two["rings"], one["rings"]), (24, 10), atol=0.01)
    assert two["roof"] == "#aa2200"
    tab.type(width=-3)
    expect(tab["message"]).to_contain_text("The width must be")
    tab.press("Delete", "Control+z", "Control+Shift+z")
    assert tab.shapes == [one]


def test_a_street_is_lined_with_houses_where_there_is_room(tab):
    tab.draw("street", (20, 100), (280, 100))
    tab.type(length=200)
    tab["line"].click()
    for total, text in (("houses", "22"), ("floor", "5,852 m²"), ("streets", "200 m")):
        expect(tab[total]).to_have_text(text)
    tab.press("Control+z")
    tab.draw("water", (100, 110), (140, 110), (140, 150), (100, 150))
    tab.draw("boundary", (5, 95), (290, 190))
    tab.press("v")
    tab.page.mouse.click(*tab.at(50, 100))
    tab.press("l")
    expect(tab["houses"]).to_have_text("8")
    tab.settle()


def test_clicks_make_a_tree_a_bent_street_and_a_closed_pond(tab):
    tab.draw("trees", (30, 30))
    tab.draw("street", (20, 100), (100, 110), (200, 90))
    tab.draw("water", (50, 150), (90, 150), (70, 180), (50, 150))
    made = [(shape["form"], len(shape["rings"][0])) for shape in tab.shapes]
    assert made == [("point", 1), ("line", 3), ("area", 3)] and not tab.state("state.draft")


def test_a_site_in_degrees_is_not_stretched_and_gives_files_for_a_gis(served, context):
    write_tiff(served.folder / "site.tif", BANDS, "EPSG:4326", DEGREES)
    tab = Tab(context, served.start(pre="site.tif").url)
    shown = tab["overview"].bounding_box()
    assert shown["width"] / shown["height"] == pytest.approx(1.5 * 0.6172, abs=0.005)
    tab.draw("building", (50, 50))
    with rasterio.open(tab.save("result", served.folder)) as result:
        assert result.crs == "EPSG:4326" and result.transform == DEGREES
    (feature,) = json.loads(tab.save("plan", served.folder).read_text())["features"]
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([5, 52], abs=0.001)
    before, after = np.split(pixels(tab.save("sheet", served.folder))[28:, 3:-3], 2, axis=1)
    assert 0 < (before != after).any(axis=-1).mean() < 0.5


def test_an_edit_during_a_generation_is_marked_stale_and_then_followed(tab, served, monkeypatch):
    begun, release, paint = threading.Event(), threading.Event(), Predictor.paint

    def held(*arguments):
        begun.set()
        release.wait(30)
        return paint(*arguments)

    monkeypatch.setattr(Predictor, "paint", held)
    tab.draw("building", (50, 50))
    assert begun.wait(30)
    tab.draw("building", (250, 150))
    assert tab["status"].text_content().startswith("Out of date")
    release.set()
    followed, made = tab.picture(), pixels(tab.save("result", served.folder))
    assert (made != PHOTO)[300, 500].any() and (made != PHOTO)[100, 100].any()
    tab.page.reload()
    assert np.array_equal(tab.picture(), followed)


def test_a_small_edit_is_shown_before_the_whole_picture_is_made(tab, monkeypatch):
    for top in range(20, 170, 30):
        tab.draw("building", (30, top), (50, top + 15))
    before, release, picture = tab.picture(), threading.Event(), Studio.picture

    def held(studio, design, progress):
        if len(design.shapes) > 5:
            release.wait(30)
        return picture(studio, design, progress)

    monkeypatch.setattr(Studio, "picture", held)
    tab.draw("building", (240, 140), (255, 160))
    expect(tab["glimpse"].locator("image")).to_have_count(2)
    assert tab["status"].text_content().startswith("Out of date")
    early = tab.seen()
    release.set()
    late = tab.picture()
    expect(tab["glimpse"].locator("image")).to_have_count(0)
    shown, built = ((abs(x.astype(int) - before) > 20).any(axis=-1) for x in (early, late))
    assert (shown & built).sum() > 0.7 * max(shown.sum(), built.sum()) > 500


def test_a_wrong_file_gets_a_message_in_view_and_its_name_stays_text(tab):
    tab.draw("building", (50, 50))
    tab.drop("<b>.png", b"x")
    expect(tab["message-text"]).to_have_text("<b>.png: not an image in a format that can be read")
    for name in ("message", "status", "save-result"):
        expect(tab[name]).to_be_in_viewport(ratio=1)
    assert len(tab.shapes) == 1


def test_a_mask_that_could_be_either_way_round_is_asked_about(tab, served):
    mask = np.zeros(PHOTO.shape[:2], bool)
    mask[:300] = True
    Image.fromarray(mask).save(served.folder / "mask.png")
    tab.drop("mask.png", (served.folder / "mask.png").read_bytes())
    tab.page.get_by_text("Background is white").click()
    expect(tab["floor"]).to_have_text("15,000 m²")


def test_a_corrected_pixel_size_keeps_the_plan_on_the_same_ground(tab):
    tab.draw("building", (50, 50))
    drawn = np.array(tab.shapes[0]["rings"])
    tab.type(metres=300)
    expect(tab["message"]).to_contain_text("it takes imagery from")
    expect(tab["metres"]).to_have_value("0.5")
    tab.type(metres=1)
    expect(tab["extent"]).to_have_text("600 × 400 m; pixel size as given")
    tab.page.reload()
    tab.settle()
    assert np.allclose(tab.shapes[0]["rings"], 2 * drawn)


def test_zoom_is_about_the_pointer_and_the_scale_bar_follows(tab):
    place = [round(value) for value in tab.at(80, 60)]
    tab.page.mouse.move(*place)
    tab.page.mouse.wheel(0, -800)
    expect(tab["scale"]).to_have_text("10 m")
    assert tab.at(80, 60) == pytest.approx(place, abs=3)
    assert tab["scale"].bounding_box()["width"] == pytest.approx(
        tab.at(90, 60)[0] - place[0], abs=3
    )


def test_alternatives_show_side_by_side_and_one_is_chosen(tab):
    tab.draw("building", (150, 100))
    tab["compare"].click()
    cells = tab["alternatives"].locator("button")
    expect(cells).to_have_text([f"Seed {seed}" for seed in range(4)])
    assert len({pixels(cell.screenshot())[100:-20, 20:-20].tobytes() for cell in cells.all()}) == 4
    cells.nth(2).click()
    expect(tab["seed"]).to_have_value("2")


def test_a_model_of_buildings_says_what_it_leaves_out(served, context, small_folder):
    served.model = small_folder
    tab = Tab(context, served.start().url)
    expect(tab["tool-water"]).to_be_disabled()
    empty = tab.picture()
    tab.press("s", "Enter", "l")
    expect(tab["left-out"]).to_contain_text("has not learnt them: street")
    expect(tab["roof"]).to_be_hidden()
    assert len(tab.shapes) == 7 and (tab.picture() != empty)[200:400].any()
