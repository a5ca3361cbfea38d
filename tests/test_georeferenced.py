"""Georeferenced files."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt

from tests.standins import ROOT
from tests.test_keep import PHOTO, PLAN, keep
from updiff import InputError
from updiff.commands.sample import main
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import open_site

rasterio = pytest.importorskip("rasterio")
warp = pytest.importorskip("rasterio.warp")

GEO = ROOT.parent / "shared" / "data" / "geo"
UTM, EAST, NORTH = "EPSG:32614", 620_000, 3_350_000  # near Austin, 30° north
GRID = rasterio.Affine(0.5, 0, EAST, 0, -0.5, NORTH)


def write_tiff(path, bands, crs=UTM, transform=GRID, **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **options
    ) as file:
        file.write(bands)
    return path


def write_plan(path, crs="EPSG:4326", named=None, east=EAST):
    def ring(top, bottom, left, right):
        xs = east + np.array([left, right, right, left, left]) / 2
        ys = NORTH - np.array([top, top, bottom, bottom, top]) / 2
        return np.transpose(warp.transform(UTM, crs, xs, ys)).tolist()

    shape = {"type": "MultiPolygon", "coordinates": [[ring(40, 80, 30, 90), ring(50, 60, 40, 60)]]}
    features = [{"type": "Feature", "geometry": geometry} for geometry in (shape, None)]
    document = {"type": "FeatureCollection", "features": features}
    if named:
        document["crs"] = {"type": "name", "properties": {"name": named}}
    path.write_text(json.dumps(document), "utf-8-sig")
    return path


@pytest.fixture
def tiff(tmp_path):
    return write_tiff(tmp_path / "site.tif", np.moveaxis(PHOTO, -1, 0))


def plan_of(pre, change):
    site = open_site(pre)
    return open_plan(PlanSources(change), site)(site.whole).masks["building"]


@pytest.mark.parametrize(
    ("crs", "step", "metres"),
    [
        ("EPSG:4326", 5e-6, (0.554, 0.481)),
        ("EPSG:2277", 1, (0.3048,) * 2),
        ("EPSG:3857", 1, (0.859, 0.864)),
    ],
)
def test_ground_resolution_in_degrees_feet_and_web_mercator(tmp_path, crs, step, metres):
    (x,), (y,) = warp.transform(UTM, crs, [EAST], [NORTH])
    grid = rasterio.Affine(step, 0, x, 0, -step, y)
    path = write_tiff(tmp_path / "site.tif", np.moveaxis(PHOTO, -1, 0), crs, grid)
    assert open_site(path).pixel_size == pytest.approx(metres, abs=2e-3)


@pytest.mark.parametrize(
    ("crs", "named"),
    [
        ("EPSG:4326", None),
        ("EPSG:4326", "urn:ogc:def:crs:OGC:1.3:CRS84"),
        ("EPSG:4326", "EPSG:4326"),
        (UTM, "urn:ogc:def:crs:EPSG::32614"),
        ("EPSG:3857", "EPSG:3857"),
    ],
)
def test_geojson_lands_on_its_pixels(tiff, tmp_path, crs, named):
    assert np.array_equal(plan_of(tiff, write_plan(tmp_path / "plan.geojson", crs, named)), PLAN)


def test_a_raster_plan_on_another_grid_is_aligned(tiff, tmp_path):
    grid = rasterio.Affine(1, 0, EAST + 5, 0, -1, NORTH - 10)
    path = write_tiff(tmp_path / "plan.tif", PLAN[None, 20::2, 10::2].astype(np.uint8), UTM, grid)
    assert np.array_equal(plan_of(tiff, path), PLAN)
    far = write_tiff(tmp_path / "far.tif", PLAN[None].astype(np.uint8), "EPSG:32615")
    with pytest.raises(InputError, match="misses the site"):
        plan_of(tiff, far)


@pytest.mark.parametrize("background", [(0, 0, 0, 255), (0, 0, 0, 0)])
def test_a_plan_with_transparency_reads_the_same_in_every_window(tiff, tmp_path, background):
    pixels = np.where(PLAN[:200, :200, None], 255, background).astype(np.uint8)
    pixels[:, 190:] = 0
    path = write_tiff(
        tmp_path / "p.tif", np.moveaxis(pixels, -1, 0), photometric="rgb", alpha="yes"
    )
    site = open_site(tiff)
    plan = open_plan(PlanSources(path), site)
    for box in (site.whole, np.s_[30:90, 20:100], np.s_[150:250, 150:250]):
        assert np.array_equal(plan(box).masks["building"], PLAN[box])


def test_a_grid_without_a_crs_needs_its_pixel_size(small, tmp_path):
    values = np.moveaxis(PHOTO * ~PLAN[..., None], -1, 0)
    pre, empty = (
        write_tiff(tmp_path / "site.tif", values, None, nodata=0),
        Image.new("1", (420, 300)),
    )
    with pytest.raises(InputError, match="--pixel-size"):
        small.predict(pre, empty)
    assert np.array_equal(small.predict(pre, empty, pixel_size=1), np.moveaxis(values, 0, -1))


def test_bad_plans_are_explained(tiff, tmp_path):
    path = tmp_path / "plan.geojson"
    with pytest.raises(
        InputError, match=r"plan \(longitude -97\.6.* misses the site \(longitude -97\.7"
    ):
        plan_of(tiff, write_plan(path, east=EAST + 9000))
    with pytest.raises(InputError, match="name the file's system"):
        plan_of(tiff, write_plan(path, UTM, east=EAST + 9000))
    assert np.array_equal(plan_of(tiff, write_plan(path, UTM)), PLAN)
    with pytest.raises(InputError, match="needs a GeoTIFF"):
        plan_of(Image.fromarray(PHOTO), write_plan(path))
    for text, cause in (
        ('{"type": "Point"}', "not valid"),
        ("{", "not valid"),
        ("[]", "not valid"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            plan_of(tiff, path)


@pytest.mark.parametrize(
    ("bands", "dtype", "gain", "options"),
    [
        ([0, 1, 2], "uint8", 1, {"nodata": 0}),
        ([0, 1, 2], "uint8", 1, {"compress": "jpeg", "photometric": "ycbcr"}),
        ([0], "uint16", 8, {"nodata": 0, "compress": "lzw"}),
        ([0, 1, 2, 1], "uint16", 30, {"nodata": 0, "tiled": True}),
        ([0, 1, 2], "float32", 1 / 255, {"nodata": 0}),
    ],
)
def test_a_geotiff_keeps_all_but_the_new(small_folder, tmp_path, bands, dtype, gain, options):
    values = (np.moveaxis(PHOTO, -1, 0)[bands].astype(float) * gain).astype(dtype)
    values[:, :45] = 0
    pre, out = write_tiff(tmp_path / "site.tif", values, **options), tmp_path / "out.tif"
    paths = ["--model", small_folder, "--pre", pre, "--change", write_plan(tmp_path / "p.json")]
    main([*map(str, paths), "--keep", "--out", str(out)])
    with rasterio.open(pre) as before, rasterio.open(out) as after:
        for fact in ("crs", "transform", "shape", "nodata", "dtypes"):
            assert getattr(after, fact) == getattr(before, fact)
        assert np.array_equal(after.read_masks(), before.read_masks())
        changed = (after.read() != before.read()).any(axis=0)
    assert changed[45:][PLAN[45:]].mean() > 0.9
    assert distance_transform_edt(~PLAN)[changed].max() <= 128
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.tif", "p.json", "site.tif"]


def test_a_geotiff_gives_what_the_plain_image_gives(small, tiff, tmp_path):
    result = small.predict(tiff, write_plan(tmp_path / "plan.geojson"), keep=True)
    assert np.array_equal(result, keep(small, PHOTO, PLAN))


@pytest.mark.skipif(not GEO.exists(), reason="the data is not ours to ship")
def test_real_files(small):
    pan = GEO / "pan_uint16.tif"
    assert plan_of(pan, GEO / "pan_uint16_footprints.geojson").sum() == 33_818
    with pytest.raises(InputError, match="misses the site"):
        plan_of(pan, GEO / "footprints_crs84.geojson")
    with pytest.raises(InputError, match="300 m.*0.5 m"):
        small.predict(GEO / "landsat_300m.tif", GEO / "footprints_crs84.geojson")
