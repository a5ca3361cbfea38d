"""Vector plans: their formats, their kinds, and what is never guessed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from tests.test_georeferenced import EAST, NORTH, UTM, warp, write_tiff
from updiff import InputError
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import open_site

pyogrio, shapely = pytest.importorskip("pyogrio"), pytest.importorskip("shapely")

# In metres from the top left corner of a site of 100 m.
HOUSE, SHED = shapely.box(10, -30, 25, -10), shapely.box(40, -20, 50, -10)
PLOT, ROAD = shapely.box(5, -60, 90, -5), shapely.LineString([(-20, -50), (120, -50)])
TREE = shapely.Point(70, -20)
BOTH = np.zeros((200, 200), bool)
BOTH[20:60, 20:50] = BOTH[20:40, 80:100] = True


def geojson(path, *features, origin=(EAST, NORTH), crs=UTM):
    rows = [
        {
            "type": "Feature",
            "geometry": shapely.transform(shape, lambda xy: xy + origin).__geo_interface__,
            "properties": attributes,
        }
        for shape, attributes in features
    ]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": rows}))
    return path


def layer(path, shapes, name=None, **fields):
    geometry = shapely.to_wkb(shapely.transform(shapes, lambda xy: xy + (EAST, NORTH)))
    columns = [np.array(values) for values in fields.values()]
    options = {"layer": name, "geometry_type": shapes[0].geom_type, "crs": UTM}
    options["driver"] = "KML" if path.suffix == ".kml" else None
    pyogrio.raw.write(path, geometry, columns, list(fields), **options)
    return path


@pytest.fixture
def site(tmp_path):
    return open_site(write_tiff(tmp_path / "site.tif", np.full((3, 200, 200), 90, np.uint8)))


@pytest.fixture
def read(site, tmp_path):
    def plan(*features, name="plan", **options):
        path = geojson(tmp_path / f"{name}.geojson", *features)
        return open_plan(PlanSources(path, **options), site)(site.whole)

    return plan


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "kml", "dxf", "fgb", "gml", "shp.zip"])
def test_any_format_gives_the_same_footprints(site, tmp_path, suffix):
    shapes = [shapely.LineString(s.exterior) if suffix == "dxf" else s for s in (HOUSE, SHED)]
    plan = open_plan(PlanSources(layer(tmp_path / f"план 1.{suffix}", shapes)), site)
    assert np.array_equal(plan(site.whole).masks["building"], BOTH)
    assert np.array_equal(plan(np.s_[30:90, 41:97]).masks["building"], BOTH[30:90, 41:97])
    assert plan.holds == ["2 buildings (largest 300 m²)"]
    assert ("the site's is taken" in "".join(plan.notes)) == (suffix == "dxf")


@pytest.mark.parametrize(
    "tags",
    [
        [{"Kind": kind} for kind in ("House", "ROAD", "tree", "Ponds", "site boundary")],
        [{"building": "yes"}, {"highway": "residential"}, {"other_tags": '"natural"=>"tree"'},
         {"natural": "water"}, {"kind": "boundary"}],
        [{"Layer": name} for name in ("0", "New_Roads", "TREES", "water", "RedLine")],
    ],
)  # fmt: skip
def test_one_file_holds_every_kind(read, tags):
    plan = read(*zip((HOUSE, ROAD, TREE, SHED, PLOT), tags, strict=True))
    areas = {kind: mask.sum() / 4 for kind, mask in plan.masks.items()}
    expected = {"building": 300, "street": 900, "trees": 50, "water": 100, "boundary": 85 * 55}
    assert areas == pytest.approx(expected, abs=2.5)


def test_widths_are_metres_on_the_ground(tmp_path):
    (x,), (y,) = warp.transform(UTM, "EPSG:2277", [EAST], [NORTH])
    grid = warp.Affine(1, 0, x, 0, -1, y)  # feet
    site = open_site(
        write_tiff(tmp_path / "a.tif", np.ones((1, 300, 9), np.uint8), "EPSG:2277", grid)
    )
    for width in (6.1, "6,1 m"):
        path = geojson(tmp_path / "a.geojson", (ROAD, {"width": width}))
        street = open_plan(PlanSources(street=path), site)(site.whole).masks["street"]
        assert street.sum(axis=0).tolist() == [20] * 9


@pytest.mark.parametrize(
    ("shape", "attributes", "remedy"),
    [
        (ROAD, {}, "open line.*--street"),
        (TREE, {}, "a point.*--trees"),
        (PLOT, {}, "encloses.*--boundary"),
        (SHED, {"kind": "helipad"}, "helipad.*--kind"),
        (SHED, {"use": "Park"}, "--kind use"),
        (SHED, {"landuse": "residential"}, "landuse=residential.*--kind"),
        (SHED, {"Layer": "A-ROAD-EDGE"}, "A-ROAD-EDGE.*--kind"),
        (SHED, {"roof": "gable"}, "not a CSS colour"),
        (ROAD, {"kind": "road", "width": "26 ft"}, "not metres"),
        (shapely.box(900, 0, 990, 50), {"kind": "boundary"}, "misses the site"),
    ],
)
def test_no_building_is_guessed_out_of_something_else(read, shape, attributes, remedy):
    with pytest.raises(InputError, match=remedy):
        read((HOUSE, {}), (shape, attributes))


@pytest.mark.parametrize("damage", [('"Feature"', '"feature "'), ("620025.0", "null")])
def test_a_feature_that_gdal_passes_over_is_not_lost(site, tmp_path, damage):
    path = geojson(tmp_path / "a.geojson", (HOUSE, {}), (SHED, {}), (shapely.Polygon(), {}))
    assert open_plan(PlanSources(path), site).notes == ["1 feature with no shape"]
    path.write_text(path.read_text().replace(*damage, 1))
    with pytest.raises(InputError, match="unreadable feature"):
        open_plan(PlanSources(path), site)
    assert not open_plan(PlanSources(geojson(path)), site)(site.whole).masks["building"].any()


def test_a_shapefile_that_is_cut_short_is_refused(site, tmp_path):
    path = layer(tmp_path / "a.shp", [HOUSE, SHED])
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="truncated"):
        open_plan(PlanSources(path), site)


def test_the_options_that_settle_it(read):
    features = (HOUSE, {"Use": "house"}), (SHED, {"Use": "park"})
    assert read(*features, kind="USE").masks["clear"].sum() == 400
    assert np.array_equal(read(*features, kind="building").masks["building"], BOTH)
    assert list(read(*features, where="use <> 'park'").masks) == ["building"]
    for options in ({"kind": "usage"}, {"where": "usage = 1"}, {"where": "use = = 1"}):
        with pytest.raises(InputError, match="--(kind|where).*[Uu]se"):
            read(*features, **options)


def test_a_phase_keeps_a_boundary_that_has_none(read, site, tmp_path):
    features = (HOUSE, {"phase": 1}), (SHED, {"phase": 3}), (PLOT, {"kind": "boundary"})
    path = layer(tmp_path / "a.gpkg", [HOUSE, SHED], "houses", phase=[1, 3])
    layers = open_plan(PlanSources(layer(path, [PLOT], "boundary"), where="phase <= 2"), site)
    for plan in (read(*features, where="phase <= 2"), layers(site.whole)):
        assert (plan.masks["building"].sum(), plan.masks["boundary"].sum()) == (1200, 18_700)
    assert not layers(np.s_[190:200, 0:9]).masks["boundary"].any()
    with pytest.raises(InputError, match="other kinds than boundary"):
        open_plan(PlanSources(path, boundary=path), site)


def test_a_features_roof_comes_before_the_options(read):
    features = (HOUSE, {"roof": "#102030"}), (SHED, {})
    assert read(*features).roof[[30, 30, 0], [30, 90, 0], 3].tolist() == [255, 0, 0]
    roof = read(*features, roof="red").roof
    assert roof[30, [30, 90]].tolist() == [[16, 32, 48, 255], [255, 0, 0, 255]]


def test_a_plain_image_takes_metres_from_its_top_left_corner(tmp_path):
    from updiff.io.shapes import Shape, shapes_plan

    far = shapely.box(150, -80, 160, -70)
    features = ((shape, {}) for shape in (HOUSE, SHED, far))
    path = geojson(tmp_path / "a.geojson", *features, origin=(0, 0), crs=None)
    site = open_site(Image.new("RGB", (200, 200)), 0.5)
    direct = shapes_plan([Shape(shape, "building") for shape in (HOUSE, SHED, far)], site)
    for plan in (open_plan(PlanSources(path), site), direct):
        assert np.array_equal(plan(site.whole).masks["building"], BOTH)
        assert plan.notes[0] == "1 feature lies off the site"


def test_no_file_makes_a_request(site, tmp_path, monkeypatch):
    class Listener(BaseHTTPRequestHandler):
        def handle(self):
            calls.append(self.client_address)

    calls, server = [], HTTPServer(("127.0.0.1", 0), Listener)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"http://127.0.0.1:{server.server_port}/a"
    vrt = '<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>{}</SrcDataSource></OGRVRTLayer>'
    linked = {"type": "Point", "coordinates": [0, 0]}
    texts = [
        *(vrt.format(source) + "</OGRVRTDataSource>" for source in (url, f"/vsicurl/{url}.shp")),
        f"<OGRWFSDataSource><URL>{url}</URL></OGRWFSDataSource>",
        json.dumps(linked | {"crs": {"type": "link", "properties": {"href": url}}}),
        '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand dataType="Byte"><SimpleSource>'
        f"<SourceFilename>{url}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>",
    ]
    try:
        for text in texts:
            for name in ("a.geojson", "a.xml", "a.img"):
                (tmp_path / name).write_text(text)
                with pytest.raises(InputError):
                    open_plan(PlanSources(tmp_path / name), site)
    finally:
        server.shutdown()
        server.server_close()
    assert not calls
