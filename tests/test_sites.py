"""Sites and data sets keep what their files say, and a result says what it is."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.standins import ROOT, write_scenes
from tests.test_georeferenced import EAST, GRID, NORTH, UTM, plan_of, rasterio, write_tiff
from tests.test_keep import PHOTO, PLAN
from updiff import InputError
from updiff.commands import evaluate, train
from updiff.commands.sample import main
from updiff.io import datasets, drawings, images
from updiff.io.photos import read_photo
from updiff.io.site import open_site

BANDS = np.moveaxis(PHOTO, -1, 0)
FINE = rasterio.Affine(0.15, 0, EAST, 0, -0.15, NORTH)


def brighten(pre, out):
    with open_site(pre).output(out, "text") as canvas:
        values = canvas.read(np.s_[0:300, 0:420])[1]
        values[PLAN] = np.random.default_rng(0).integers(200, 255, (PLAN.sum(), 3))
        canvas.write(np.s_[0:300, 0:420], values)


@pytest.mark.parametrize("name", ["a.jp2", "a.png", "a.jpg", "a.img", "world.png"])
def test_georeferencing_is_kept_from_any_format(tmp_path, name):
    path = tmp_path / name
    if name == "world.png":
        Image.fromarray(PHOTO).save(path)
        path.with_suffix(".pgw").write_text(f"0.15\n0\n0\n-0.15\n{EAST + 0.075}\n{NORTH - 0.075}\n")
        path.with_suffix(".prj").write_text(rasterio.CRS.from_string(UTM).to_wkt())
    else:
        with rasterio.open(path, "w", None, 420, 300, 3, UTM, FINE, "uint8") as file:
            file.write(BANDS)
    assert open_site(path).pixel_size == pytest.approx((0.15, 0.15), abs=1e-3)
    brighten(path, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.crs == UTM and result.transform.almost_equals(FINE)
        assert np.array_equal(np.moveaxis(result.read(), 0, -1)[~PLAN], read_photo(path)[~PLAN])


def test_no_gain_changes_the_picture():
    grey = PHOTO[..., 0] / PHOTO[..., 0].max()
    deep = [(grey * top).astype(np.uint16) for top in (2000, 16_000, 17_000, 40_000, 65_535)]
    deep += [(grey * top).astype(np.float32) for top in (0.01, 0.9, 2.5, 300)]
    means = [read_photo(Image.fromarray(values)).mean() for values in deep]
    assert max(means) - min(means) < 1 and min(means) > 100


def test_odd_bands_and_systems(tmp_path):
    path = write_tiff(
        tmp_path / "a.tif", np.concatenate([BANDS, BANDS[:1], [PLAN * np.uint8(255)]])
    )
    with rasterio.open(path, "r+") as file:
        names = ("red", "green", "blue", "undefined", "alpha")
        file.colorinterp = [rasterio.enums.ColorInterp[name] for name in names]
    assert np.array_equal(open_site(path).picture().alpha > 0, PLAN)
    inks = np.concatenate([255 - BANDS, 0 * BANDS[:1]])
    brighten(write_tiff(path, inks, photometric="cmyk"), tmp_path / "out.tif")
    result = read_photo(tmp_path / "out.tif")
    assert result[PLAN].min() >= 200 and np.array_equal(result[~PLAN], PHOTO[~PLAN])
    feet = 'LOCAL_CS["site",UNIT["foot",0.3048]]'
    assert open_site(write_tiff(path, BANDS, feet)).pixel_size == pytest.approx((0.1524, 0.1524))
    with pytest.raises(InputError, match="no picture"):
        open_site(write_tiff(path, BANDS.astype(np.complex64)))


def test_transparent_land_is_left_transparent(small, tmp_path):
    pixels = np.dstack([PHOTO, np.full(PLAN.shape, 255, np.uint8)])
    pixels[:60, :, 3] = 0
    result = np.asarray(small.predict(Image.fromarray(pixels), Image.fromarray(PLAN)))
    assert np.array_equal(result[:60], PHOTO[:60]) and (result[60:] != PHOTO[60:]).any()
    with open_site(Image.fromarray(pixels)).output(tmp_path / "a.png"):
        pass
    assert np.array_equal(Image.open(tmp_path / "a.png"), pixels)


def test_a_raster_plan_in_blocks_on_no_data_or_off_the_site(tmp_path, monkeypatch):
    monkeypatch.setattr(drawings, "BLOCK", 64)
    site, path = write_tiff(tmp_path / "site.tif", BANDS), tmp_path / "plan.tif"
    for mark, rest in ((1, 255), (0, 255), (255, 0)):
        values = np.where(PLAN, mark, rest).astype(np.uint8)[None]
        assert np.array_equal(plan_of(site, write_tiff(path, values, nodata=rest)), PLAN)
    beside = rasterio.Affine(0.5, 0, EAST - 100, 0, -0.5, NORTH)  # its sheet overlaps the site
    with pytest.raises(InputError, match="misses the site"):
        plan_of(site, write_tiff(path, values, UTM, beside))


@pytest.mark.parametrize("name", ["out.tif", "out.jpg"])
def test_a_disk_that_fills_at_the_last_moment_keeps_the_earlier_result(tmp_path, name):
    resource, out = pytest.importorskip("resource"), tmp_path / name
    pre = write_tiff(tmp_path / "site.tif", BANDS, compress="deflate", tiled=True)
    brighten(pre, out)
    earlier, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in np.linspace(len(earlier) // 3, len(earlier) - 1, 12).astype(int):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(InputError, match="cannot be written"):
                brighten(pre, out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert out.read_bytes() == earlier and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "geo.tif"])
def test_a_result_says_what_was_understood_and_made(small_folder, tmp_path, capsys, name):
    pre, plan, out = tmp_path / "site.tif", tmp_path / "план.png", tmp_path / name
    write_tiff(pre, BANDS) if name == "geo.tif" else Image.fromarray(PHOTO).save(pre)
    Image.fromarray(PLAN).save(plan)
    (stale := tmp_path / f"{name}.ovr").touch()
    main(
        [f"--model={small_folder}", f"--pre={pre}", f"--change={plan}", f"--out={out}", "--seed=7"]
    )
    origin = "from site.tif" if name == "geo.tif" else "assumed"
    line = f"1 building (largest 550 m²); 0.5 m a pixel, {origin}"
    assert capsys.readouterr().out.splitlines() == [line, str(out)] and not stale.exists()
    with Image.open(out) as image:
        text = image.info.get("Description") or image.getexif()[images.DESCRIPTION]
    expected = {"model": small_folder.name, "seed": 7, "steps": 2, "change": plan.name}
    assert text.startswith("Generated")
    assert json.loads(text[text.index("{") :]).items() >= expected.items()


def test_plain_images_import_nothing_of_the_extra(tmp_path):
    code = (
        "import sys; from updiff.io.plans import PlanSources, open_plan;"
        "from updiff.io.site import open_site;"
        "open_plan(PlanSources('updiff/bundled/plan.png'), open_site('updiff/bundled/site.jpg'));"
        "sys.exit(bool({'rasterio', 'pyogrio', 'shapely'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def write_pair(folder, label, members=("A", "B", "label"), names="aaa", **options):
    for member, name, values in zip(members, names, (BANDS, BANDS, label), strict=True):
        (folder / member).mkdir(parents=True, exist_ok=True)
        write_tiff(folder / member / f"{name}.tif", values, **options)


def test_a_data_set_honours_no_data_and_pixel_size(tmp_path):
    label = np.where(PLAN, 1, 255).astype(np.uint8)[None]
    write_pair(tmp_path / "train", label, transform=FINE, nodata=255)
    deep = BANDS.astype(np.float32) / 255
    deep[:, 200:] = -9999
    write_tiff(tmp_path / "train/A/a.tif", deep, UTM, FINE, nodata=-9999)
    scenes = datasets.find_scenes(tmp_path, "train")
    site, _, plan = scenes[0].read()
    assert np.array_equal(plan, PLAN) and np.array_equal(site[:200], PHOTO[:200]) and site.min() > 0
    assert datasets.pixel_size(scenes, None) == 0.15
    with pytest.raises(InputError, match="0.15 m, but --pixel-size says 0.5"):
        datasets.pixel_size(scenes, 0.5)
    write_pair(tmp_path / "train", label, names="bbb", transform=GRID)
    with pytest.raises(InputError, match="one pixel size"):
        datasets.pixel_size(datasets.find_scenes(tmp_path, "train"), None)


@pytest.mark.parametrize(("stem", "metres"), [("train_7_0256_0512", 0.5), ("train_north", None)])
def test_levir_is_known_when_cut_up(tmp_path, stem, metres):
    write_scenes(tmp_path, [stem])
    assert datasets.pixel_size(datasets.find_scenes(tmp_path, "train"), None) == metres


@pytest.mark.parametrize(
    ("members", "changed", "same"),
    [
        (("Image1", "Image2", "label"), [255], [0]),
        (("im1", "im2", "label2"), [128, 0, 0], [255, 255, 255]),
        (("A", "B", "cm"), [2], [1]),
    ],
)
def test_other_researchers_sets(tmp_path, members, changed, same):
    plans = {"a": 0 * PLAN, "b": PLAN, "c": ~PLAN}
    for stem, plan in plans.items():
        label = np.moveaxis(np.where(plan[..., None], changed, same).astype(np.uint8), -1, 0)
        write_pair(tmp_path / "test", label, members, stem * 3)
    for scene in datasets.find_scenes(tmp_path, "test"):
        assert np.array_equal(scene.read()[2], plans[scene.stem])


def test_a_label_that_is_nearly_all_white_is_change(tmp_path):
    write_pair(tmp_path / "test", np.where(PLAN, 254, 255).astype(np.uint8)[None])
    assert datasets.find_scenes(tmp_path, "test")[0].read()[2].all()


def test_one_huge_pair_is_cut_into_splits_within_a_budget(tmp_path, monkeypatch):
    members = ("before", "after", "change label")
    write_pair(tmp_path, PLAN[None] * np.uint8(255), members, members)
    monkeypatch.setattr(images, "MAX_PIXELS", 200 * 200)
    monkeypatch.setattr(datasets, "WINDOW", 100)
    monkeypatch.setattr(datasets, "MEMORY", 7 * 100 * 100 * 3)
    owners = np.zeros(PLAN.shape, int)
    for bit, split in ((4, "test"), (2, "val"), (1, "train")):
        for scene in (scenes := datasets.find_scenes(tmp_path, split)):
            site, _, plan = scene.read()
            assert np.array_equal(site, PHOTO[scene.box]) and np.array_equal(plan, PLAN[scene.box])
            owners[scene.box] |= bit
    assert set(owners.ravel()) == {1, 2, 4} and datasets.in_memory(scenes) == 3


def test_a_model_records_its_scenes_scale_and_a_judge_refuses_another(judged, tmp_path, refused):
    write_scenes(tmp_path / "cut", ["train_1_0_0", "test_1_0_0"], size=128)
    data = ["--data", str(tmp_path / "cut"), "--pixel-size"]
    judge = ["--method", "dminet", "--steps", "1", "--batch", "2", "--out", str(tmp_path / "judge")]
    assert "give --pixel-size" in refused(
        train.main, "--dataset=levir", "--device=cpu", *judge, *data[:2]
    )
    train.main(["--dataset=levir", "--device=cpu", *judge, *data, "0.1"])
    recorded = json.loads((tmp_path / "judge/config.json").read_text())["model"]
    assert (recorded["pixel_size"], recorded["raw_scene"]) == (0.1, None)
    scoring = ["--pred", tmp_path / "cut/B", "--judge", tmp_path / "judge", "--out", tmp_path / "r"]
    assert "judge works at 0.1 m" in refused(evaluate.main, *scoring, *data, "0.5")
