"""Files as people save them read the same as clean ones."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.standins import ROOT, scene, write_scenes
from updiff import InputError
from updiff.io import datasets
from updiff.io.masks import read_mask
from updiff.io.photos import read_photo

PHOTO, _, PLAN = scene(0, 150, 203)
ODD = ROOT.parent / "shared" / "data" / "odd"


def saved(image, kind="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer


def coloured(plan, mark, background=(0, 0, 0)):
    return Image.fromarray(np.where(plan[..., None], mark, background).astype(np.uint8))


def with_palette(plan, palette, flipped=False):
    image = Image.fromarray((plan ^ flipped).astype(np.uint8)).convert("P")
    image.putpalette(palette)
    return image


def on_its_side(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


EXACT = {
    "0/255": lambda p: saved(Image.fromarray(p * np.uint8(255))),
    "0/1": lambda p: saved(Image.fromarray(p.astype(np.uint8))),
    "1-bit": lambda p: saved(Image.fromarray(p)),
    "16-bit": lambda p: saved(Image.fromarray(p * np.uint16(65535))),
    "16-bit 0/1": lambda p: saved(Image.fromarray(p.astype(np.uint16)), "tiff"),
    "float": lambda p: saved(Image.fromarray(p.astype(np.float32)), "tiff"),
    "stray 254": lambda p: saved(Image.fromarray(p * (255 - np.eye(*p.shape, dtype=np.uint8)))),
    "palette": lambda p: saved(with_palette(p, [0, 0, 0, 128, 0, 0])),
    "white first": lambda p: saved(with_palette(p, [255, 255, 255, 0, 0, 0], flipped=True)),
    "clear palette": lambda p: saved(with_palette(p, [255, 255, 255, 0, 0, 0]), transparency=0),
    "blue": lambda p: saved(coloured(p, (0, 0, 255))),
    "opaque RGBA": lambda p: saved(coloured(p, (255, 0, 0, 255), (0, 0, 0, 255))),
    "black on a layer": lambda p: saved(coloured(p, (0, 0, 0, 255), (255, 255, 255, 0))),
    "faint on a layer": lambda p: saved(coloured(p, (255, 0, 0, 90), (0, 0, 0, 0))),
    "EXIF": lambda p: on_its_side(Image.fromarray(p)),
}
LOSSY = {
    "JPEG": lambda p: saved(Image.fromarray(p * np.uint8(255)), "jpeg", quality=60),
    "red JPEG": lambda p: saved(coloured(p, (255, 0, 0)), "jpeg"),
    "soft": lambda p: saved(coloured(p, (255,) * 3).filter(ImageFilter.GaussianBlur(2))),
}


@pytest.mark.parametrize("form", [*EXACT, *LOSSY])
def test_a_change_map_in_any_form(form):
    for seed in range(8):
        plan = scene(seed, 150, 203)[2]
        wrong = (read_mask((EXACT | LOSSY)[form](plan)) != plan).sum()
        assert wrong <= (0.015 * plan.sum() if form in LOSSY else 0)
    assert not read_mask((EXACT | LOSSY)[form](np.zeros_like(PLAN))).any()


def test_a_stray_pixel_decides_nothing():
    layer = np.array(coloured(PLAN, (0, 0, 0, 255), (0, 0, 0, 0)))
    layer[(*np.argwhere(PLAN)[0], slice(3))] = 1
    assert np.array_equal(read_mask(Image.fromarray(layer)), PLAN)
    opaque = np.array(coloured(PLAN, (255,) * 4, (0, 0, 0, 255)))
    opaque[(*np.argwhere(~PLAN)[0], 3)] = 0
    assert np.array_equal(read_mask(Image.fromarray(opaque)), PLAN)
    labels = PLAN.astype(np.uint8)
    labels[*np.argwhere(PLAN)[0]] = 255
    assert np.array_equal(read_mask(Image.fromarray(labels)), PLAN)
    reflectance = PHOTO[..., 0] / np.float32(255)
    reflectance[0, 0] = 1.3
    assert np.array_equal(read_photo(Image.fromarray(reflectance))[1:, :, 0], PHOTO[1:, :, 0])


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(
    ("name", "options"), [("a.PNG", {}), ("a.tif", {"photometric": "rgb"}), ("a.tif", {})]
)
def test_16_bit_colour_of_any_range(tmp_path, monkeypatch, name, options):
    rasterio, path = pytest.importorskip("rasterio"), tmp_path / name

    def write(values):
        with rasterio.open(path, "w", None, 203, 150, 3, dtype="uint16", **options) as file:
            file.write(np.moveaxis(values, -1, 0))
        return path

    photo = PHOTO.astype(np.uint16)
    photo[:3], photo[-3:] = 0, 255
    assert all(np.array_equal(read_photo(write(photo * n)), photo) for n in (1, 8, 257))
    for mark in (1, 4095, 65535):
        assert np.array_equal(read_mask(write(np.dstack([PLAN * np.uint16(mark)] * 3))), PLAN)
    with_a_glint = photo * 8
    with_a_glint[-1, 0] = 65535
    assert np.array_equal(read_photo(write(with_a_glint)), photo)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=f"{name}.*planner"):
        read_photo(path)


def test_a_white_sheet_is_all_change_or_none_as_the_option_says():
    sheet = Image.new("L", (9, 9), 255)
    with pytest.raises(InputError, match="either way round.*--background"):
        read_mask(sheet)
    assert read_mask(sheet, "black").all() and not read_mask(sheet, "white").any()
    assert read_mask(Image.new("L", (9, 9), 1)).all()


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(PHOTO),
        Image.fromarray(PHOTO // 8),
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99), np.uint8)),
        Image.fromarray(np.dstack([PHOTO, np.tri(150, 203, 99, np.uint8) * 255])),
        coloured(PLAN, (253, 231, 37), (68, 1, 84)).point(lambda value: value + 20),
    ],
)
def test_what_is_no_change_map_is_refused(picture):
    with pytest.raises(InputError, match="not a change map"):
        read_mask(picture)


@pytest.mark.skipif(not ODD.exists(), reason="the data is not ours to ship")
def test_maps_from_the_wild():
    counts = {f.parent.name: read_mask(f).sum() for f in ODD.glob("*/change.*")}
    assert counts == {"zero-one-label": 11_936, "rgb-label": 36_577, "jpeg-label": 10_046}


def test_a_photograph_in_any_form():
    image, grey = Image.fromarray(PHOTO), PHOTO[..., 0]
    forms = [
        saved(image, "tiff"),
        saved(image, "webp", lossless=True),
        saved(image.convert("RGBA")),
    ]
    assert all(np.array_equal(read_photo(f), PHOTO) for f in [*forms, on_its_side(image)])
    for values in (grey, grey * np.uint16(257), grey / np.float32(255)):
        read = read_photo(saved(Image.fromarray(values), "tiff"))
        assert np.array_equal(read, np.dstack([grey] * 3))
    sensor = read_photo(saved(Image.fromarray(grey * np.uint16(8) + 100)))
    assert sensor.min() == 0 and sensor.max() == 255


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"<html>", "not an image"),
        (saved(Image.fromarray(PHOTO)).getvalue()[:900], "truncated"),
        (b"P5 9000 9000 255 ", "limit"),
        (b"P5 90000 90000 255 ", "limit"),
    ],
    ids=["missing", "page", "truncated", "large", "huge"],
)
def test_an_unreadable_file_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "site.png").write_bytes(content)
    with pytest.raises(InputError, match=f"site.png.*{cause}"):
        read_photo(tmp_path / "site.png")


@pytest.mark.parametrize(
    "members",
    [
        ("A", "B", "label"),
        ("time1", "time2", "label"),
        ("T1", "T2", "OUT"),
        ("before", "after", "masks"),
    ],
)
@pytest.mark.parametrize("layout", ["folders", "list", "prefix"])
def test_every_layout_of_a_data_set(tmp_path, members, layout):
    stems = ["train_a.1", "train_b é"] if layout == "prefix" else ["test_a.1", "市 b"]
    folder = tmp_path / "train" if layout == "folders" else tmp_path
    write_scenes(folder, stems, members, 16)
    write_scenes(tmp_path / "val" if layout == "folders" else tmp_path, ["val_c"], members, 16)
    if layout == "list":
        (tmp_path / "list").mkdir()
        (tmp_path / "list" / "train.txt").write_text(
            f"{stems[0]}\r\n\r\n{stems[1]}.jpg \r\n", "utf-8-sig"
        )
    (folder / "label_edge").mkdir()
    for stray in (".DS_Store", "._train_a.png", "Thumbs.db"):
        (folder / members[0] / stray).touch()
    (folder / members[1] / f"{stems[0]}.png").rename(folder / members[1] / f"{stems[0]}.PNG")
    assert [found.stem for found in datasets.find_scenes(tmp_path, "train")] == stems

    (folder / members[0] / f"{stems[1]}.png").unlink()
    with pytest.raises(InputError, match=f"no image for scene {stems[1]}"):
        datasets.find_scenes(tmp_path, "train")
