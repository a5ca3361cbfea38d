"""The plan editor's server: its pictures are sample.py's, and it needs to remember nothing."""

import importlib.util
import json
import math
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from tests.served import PHOTO, box, pixels, planner_folder, served  # noqa: F401
from tests.test_georeferenced import EAST, NORTH, rasterio, warp, write_tiff
from updiff.commands.sample import main
from updiff.common.plan import Plan
from updiff.inference import tiled
from updiff.inference.cover import CoverNet
from updiff.inference.predictor import Predictor
from updiff.inference.windows import scale_of, split
from updiff.io import models
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import open_site
from updiff.methods.assembly import read_model
from updiff.page.server import MAX_UPLOAD
from updiff.planner.model import PlannerUPDiff
from updiff.planner.student import no_shifts

BANDS = np.moveaxis(PHOTO, -1, 0)
STREET = {"kind": "street", "form": "line", "rings": [[[10, 75], [70, 80]]], "width": 7}
TREE = {"kind": "trees", "form": "point", "rings": [[[50, 30]]]}
WEST, EASTERN = box(20, 40, roof="#aa2200"), box(250, 40)
DEGREES = rasterio.Affine(4.5e-6, 0, 5, 0, -4.5e-6, 52)  # 0.31 m across, and 0.5 m down


@pytest.fixture
def painted(monkeypatch):
    """The left edge of each window that the model is run on."""
    lefts, paint = [], Predictor.paint
    monkeypatch.setattr(Predictor, "paint", lambda *a: lefts.append(a[-1][1]) or paint(*a))
    return lefts


@pytest.mark.parametrize(
    "model",
    ["planner_folder", "small_folder", pytest.param("paper_folder", marks=pytest.mark.full)],
)
def test_the_picture_is_sample_pys_whatever_the_order_of_edits(served, model, request):
    served.model = request.getfixturevalue(model)
    served.start()
    rest = [box(20, 40)] if model != "planner_folder" else [WEST, STREET, TREE]
    plan = [*rest, EASTERN, box(0, 0, 25, 50, "protect")]
    first = served.picture(rest, seed=3)
    served.picture([box(40, 45), EASTERN], seed=3)
    shown = served.picture(plan, seed=3)
    keep = ["--keep"] * (model == "paper_folder")
    expected = pixels(served.sampled(served.export("plan", plan), "--seed", 3, *keep))
    assert (expected != PHOTO).any() and (first != shown).any()
    assert np.array_equal(shown, expected)
    assert np.array_equal(pixels(served.export("result", plan, seed=3)), expected)


def test_an_edit_redoes_only_the_group_that_it_touches(served, painted):
    first = served.start().picture([EASTERN])
    painted.clear()
    edited = served.picture([EASTERN, WEST, STREET])
    assert painted == [0] and np.array_equal(edited[:, 300:], first[:, 300:])
    assert np.array_equal(served.picture([EASTERN, box(0, 0, 5, 5, "protect")]), first)
    assert painted == [0]
    assert (served.picture([EASTERN], seed=1) != first).any()


def test_windows_of_groups_share_out_every_pixel_near_a_mark(small):
    site = open_site(Image.new("RGB", (2600, 900)))
    marked = np.zeros(site.shape, bool)
    marked[[10, 10, 500, 880, 300, 300], [10, 214, 420, 2030, 2100, 2590]] = True
    windows = split(site, small.config, Plan.of_buildings(marked).crop)
    total = np.zeros(site.shape)
    for window in windows:
        total[window.box] += window.share(site, scale_of(site, small.config))
        assert marked[window.box].sum() == 1
    for row, column in np.argwhere(marked):
        around = total[max(row - 80, 0) : row + 80, max(column - 80, 0) : column + 80]
        assert np.allclose(around, 1)


def test_deleting_a_house_on_fine_imagery_gives_the_photograph_back(served):
    served.start()
    both = served.picture([box(10, 10), box(150, 90)], metres=0.3)
    one = served.picture([box(10, 10)], metres=0.3)
    assert (both != PHOTO)[:, 400:].any() and np.array_equal(one[:, 400:], PHOTO[:, 400:])
    assert np.array_equal(served.picture([], metres=0.3), PHOTO)


def test_a_size_is_metres_on_the_ground_on_a_site_in_degrees(served):
    write_tiff(served.folder / "site.tif", BANDS, "EPSG:4326", DEGREES)
    saved = json.loads(served.start(pre="site.tif").export("plan", [box(30, 30)]).read_text())
    ring = np.array(saved["features"][0]["geometry"]["coordinates"][0])
    a, b, c = np.transpose(warp.transform("EPSG:4326", "EPSG:32631", *ring[:3].T))
    assert (math.dist(a, b), math.dist(b, c)) == pytest.approx((12, 18), abs=0.02)


@pytest.mark.parametrize("count", [1, 3])
def test_a_geotiff_with_a_collar_comes_back_as_sample_py_writes_it(served, count, paper_folder):
    served.model = paper_folder  # which paints in colour, even on grey
    bands = BANDS[:count].copy()
    bands[:, :90] = 0
    site = write_tiff(served.folder / "collar.tif", bands, nodata=0)
    served.site = served.start().open(site)["site"]
    saved = served.export("plan", [box(20, 40)])
    made = served.export("result", [box(20, 40)]), served.sampled(saved, "--keep", pre="collar.tif")
    with rasterio.open(made[0]) as ours, rasterio.open(made[1]) as theirs:
        assert ours.profile == theirs.profile and ours.bounds[0::3] == (EAST, NORTH)
        assert "Generated by UP-Diff" in ours.tags()["TIFFTAG_IMAGEDESCRIPTION"]
        assert np.array_equal(values := ours.read(), theirs.read())
    assert not values[:, :90].any() and (values != bands).any()
    # In the file, a black pixel is 1, so that it is not no-data.
    assert np.allclose(
        served.picture([box(20, 40)]), np.moveaxis(values, 0, -1).astype(int), atol=1
    )


@pytest.mark.parametrize("pre", ["site.png", "site.tif"])
@pytest.mark.parametrize("plan", [[TREE], [WEST, STREET, box(5, 5, 90, 90, "boundary")]])
def test_a_saved_plan_loads_as_it_was(served, pre, plan):
    write_tiff(served.folder / "site.tif", BANDS)
    loaded = served.start(pre=pre).open(served.export("plan", plan, seed=7, metres=0.4))
    assert loaded == {"shapes": plan, "seed": 7, "metres": 0.4, "far": 0}


def test_a_dropped_mask_is_a_plan_and_a_photograph_is_a_site(served):
    mask = np.zeros(PHOTO.shape[:2], bool)
    mask[50:90, 50:100], mask[60:70, 60:70], mask[200, 300:303] = True, False, True
    Image.fromarray(mask).convert("RGBA").save(path := served.folder / "plan.png")
    saved = served.start().export("plan", served.open(path)["shapes"])
    site = open_site(served.folder / "site.png")
    assert np.array_equal(open_plan(PlanSources(saved), site)(site.whole).marked, mask)
    assert list(served.open(served.folder / "site.png")) == ["site"]
    Image.fromarray(mask[:300]).save(path)
    assert served.open(path)["error"].startswith("plan.png is 600×300 px")


def test_a_site_is_uploaded_with_its_world_file_and_outlives_the_server(served):
    served.start()
    (world := served.folder / "site.pgw").write_text("1\n0\n0\n-1\n100\n100\n")
    site = served.open(world, served.folder / "site.png")["site"]
    world.unlink()
    refusal = served.start().ask("/site", site=site)[1]
    assert refusal == {"error": "site.png: has a grid but no CRS, so no unit", "asks": "metres"}
    assert served.ask("/site", site=site, metres=1)[1]["pixel"] == [1, 1]


def test_a_site_too_large_to_hold_is_seen_and_built_on_a_view_at_a_time(served):
    grid, where = rasterio.Affine(0.5, 0, EAST, 0, -0.5, NORTH), ((8192, 8592), (8192, 8792))
    with rasterio.open(
        served.folder / "large.tif", "w", "GTiff", 9000, 9000, 3, "EPSG:32614", grid, "uint8",
        tiled=True, sparse_ok=True,
    ) as file:  # fmt: skip
        file.write(BANDS, window=where)
    made = served.start(pre="large.tif").ask("/generate", {"shapes": [box(4200, 4200)], "seed": 0})
    view = {"top": 8192, "bottom": 8592, "left": 8192, "right": 8792}
    assert np.array_equal(pixels(served.ask("/view", step=1, **view)[1])[..., :3], PHOTO)
    layer = pixels(served.ask("/view", step=4, **view, **made[1])[1])
    assert layer.shape == (100, 150, 4) and layer[56, 55, 3] and not layer[:20, :, 3].any()


def test_serve_takes_a_plan_once_and_then_keeps_the_edits(served):
    saved = served.start().export("plan", [WEST, STREET], seed=5)
    work = served.start("--change", saved).ask("/work")[1]
    assert work["plan"]["shapes"] == [WEST, STREET] and work["plan"]["seed"] == 5
    edited = work | {"time": work["time"] + 1, "plan": work["plan"] | {"shapes": [TREE]}}
    for late_or_not in (edited, work):
        served.ask("/work", late_or_not)
    assert served.start("--change", saved).ask("/work")[1] == edited
    other = served.start("--change", served.export("plan", [EASTERN])).ask("/work")[1]
    assert other["plan"]["shapes"] == [EASTERN] and other["past"] == [edited["plan"]]


def test_a_model_of_buildings_leaves_the_rest_out(served, small_folder):
    served.model = small_folder
    shown = served.start().picture([WEST, STREET])
    assert (shown != PHOTO).any() and np.array_equal(shown, served.picture([box(20, 40)]))
    assert len(served.open(served.export("plan", [WEST, STREET]))["shapes"]) == 2


def test_a_tabs_new_request_ends_its_last(served, monkeypatch):
    paint = Predictor.paint

    def overtaken(*arguments):
        served.server.routes.jobs["a"] = [0.0]
        return paint(*arguments)

    monkeypatch.setattr(Predictor, "paint", overtaken)
    plan = {"shapes": [WEST], "seed": 0}
    assert [served.start().ask("/generate", plan, tab=tab)[0] for tab in "ab"] == [409, 200]


def test_only_the_page_itself_is_answered(served):
    assert served.start().server.server_address[0] == "127.0.0.1"
    assert served.ask("/site", headers={"Origin": served.url})[0] == 200
    for foreign in (
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Host": f"elsewhere.example:{served.port}"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert served.ask("/site", headers=foreign)[0] == 403
    assert served.ask("/../server.py")[0] == 404
    assert served.ask("/work", site="..")[0] == 400


def test_bad_requests_get_one_line_in_the_pages_words(served):
    served.start()
    assert served.ask("/open", b"", {"Content-Length": str(MAX_UPLOAD + 1)})[0] == 413
    line = {"type": "LineString", "coordinates": [[10, -10], [90, -90]]}
    (path := served.folder / "plan.geojson").write_text(json.dumps(line))
    error = served.open(path)["error"]
    assert error == "plan.geojson: an open line cannot be read as building (1 found)"
    for path, body, query in (
        ("/site", None, {"metres": 300}),
        ("/site", None, {"metres": "nan"}),
        ("/view", None, {"top": 0, "bottom": 900, "left": 0, "right": 9, "step": 1}),
        ("/open", b"x", {"files": '[["..", 1]]'}),
        ("/open", b"x", {"files": '[["a.png", 1]]'}),
        ("/work", {"time": 1}, {}),
        ("/generate", b"[", {}),
        ("/generate", {"shapes": [WEST], "seed": -1}, {}),
        ("/generate", {"shapes": [{"kind": "building"}], "seed": 0}, {}),
        ("/generate", {"shapes": [WEST, box(900, 900, kind="boundary")], "seed": 0}, {}),
    ):
        status, reply = served.ask(path, body, **query)
        assert status == 400 and not re.search("--|/|\n", reply["error"])
    assert np.array_equal(served.picture([box(900, 900)]), PHOTO)


def test_a_failure_of_the_model_is_answered(served, monkeypatch):
    monkeypatch.setattr(Predictor, "paint", lambda *_: 1 / 0)
    status, reply = served.start().ask("/generate", {"shapes": [WEST], "seed": 0})
    assert status == 500 and "ZeroDivisionError" in reply["error"]


def test_without_the_extra_it_says_what_to_install(refused, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "shapely" and find(name))
    assert refused(main, "--serve").endswith('the page needs shapely: pip install ".[planner]"')


def test_an_edit_in_an_estate_redoes_only_its_own_tiles(served, monkeypatch):
    served.model = shutil.copytree(served.model, served.folder / "distilled")
    shifts = {f"shifts.{k}": v + 0.01 for k, v in no_shifts(read_model(served.model)).items()}
    models.save_part(served.model, "updiff", "student", shifts)
    calls = Counter()

    def count(kind, name):
        plain = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a: calls.update([name]) or plain(*a))

    for method in ((PlannerUPDiff, "guided"), (PlannerUPDiff, "decode"), (CoverNet, "label")):
        count(*method)
    monkeypatch.setattr(tiled, "BATCH_PIXELS", 4 * 64**2)
    monkeypatch.setattr(tiled, "DECODED_TILE", 16)
    estate = [box(left, top) for left in range(10, 290, 35) for top in (20, 60, 100)]
    first = served.start().picture(estate)
    whole = calls.copy()
    calls.clear()
    edited = served.picture(plan := [*estate, box(28, 42)])
    assert not calls["label"] and all(0 < calls[x] < whole[x] / 2 for x in ("guided", "decode"))
    assert (edited != first).any()
    assert np.array_equal(edited, pixels(served.sampled(served.export("plan", plan))))
