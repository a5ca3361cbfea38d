"""`predict` and sample.py, on tiny models with random weights."""

import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import updiff
from tests.standins import ROOT, scene
from updiff.commands.sample import main
from updiff.inference import tiles
from updiff.inference.noise import noise_field
from updiff.io import weights
from updiff.io.photos import read_photo


def site(height, width=None, seed=0):
    pre, _, change = scene(seed, height, width)
    return Image.fromarray(pre), Image.fromarray(change)


@pytest.fixture
def files(tmp_path, small_folder):
    pre, change = tmp_path / "my site é.PNG", tmp_path / "план.png"
    for image, path in zip(site(96), (pre, change), strict=True):
        image.save(path)
    return ["--model", str(small_folder), "--pre", str(pre), "--change", str(change)]


@pytest.mark.parametrize("size", [(1, 1), (20, 300), (128, 128), (131, 257)])
def test_any_size_comes_back_at_that_size(either, size):
    result = either.predict(*site(*size), background="black")
    assert (result.size, result.mode) == (size[::-1], "RGB")


def test_tiles_cover_any_size_and_blend_back_exactly():
    rng = np.random.default_rng(0)
    for height, width, tile in rng.integers((1, 1, 4), (90, 90, 40), (60, 3)).tolist():
        image = torch.randn(1, 2, height, width)
        boxes = tiles.cover(torch.ones(height, width, dtype=torch.bool), tile, tile // 4)
        torch.testing.assert_close(tiles.blend(tiles.cut(image, boxes), boxes, image), image)


def test_snug_tiles_cover_any_size_and_share_little_more_than_their_overlap():
    for shape in np.random.default_rng(0).integers(1, 300, (60, 2)).tolist():
        image = torch.randn(1, 2, *shape)
        boxes = tiles.snug_cover(torch.ones(shape, dtype=torch.bool), 64, 8)
        torch.testing.assert_close(tiles.blend(tiles.cut(image, boxes), boxes, image), image)
        for side, spans in zip(shape, zip(*boxes, strict=True), strict=True):
            ends = sorted({(span.start, span.stop) for span in spans})
            assert max(stop - start for start, stop in ends) <= 64
            assert all(a[1] - b[0] >= 8 for a, b in zip(ends, ends[1:], strict=False))
            assert sum(stop - start for start, stop in ends) < side + 9 * len(ends) - 8


def test_tiles_that_disagree_leave_no_step():
    boxes = tiles.cover(torch.ones(64, 112, dtype=torch.bool), 64, 16)
    row = tiles.blend(
        torch.arange(2.0).view(2, 1, 1, 1).expand(2, 1, 64, 64), boxes, torch.ones(1, 1, 64, 112)
    )
    assert row.diff().abs().max() < 0.13 and (row.min(), row.max()) == (0, 1)


def test_an_input_of_one_tile_is_used_as_it_is(paper):
    from updiff.common.pixels import to_pixels, to_tensor
    from updiff.samplers import Sampling, ddim

    pre, change = site(128)
    z, model = torch.randn(1, 4, 16, 16), paper.model
    eps = model.guided(to_tensor(np.asarray(pre)), to_tensor(np.asarray(change)), 3)
    expected = to_pixels(model.vae.decode(ddim(eps, z, 2, None)))
    inputs = (to_tensor(np.asarray(image)) for image in (pre, change))
    assert np.array_equal(to_pixels(model.generate(*inputs, z, Sampling("ddim", 2, 3))), expected)
    result = paper.predict(pre, change, sampler="ddim", guidance=3, noise=z)
    assert abs(np.asarray(result).astype(int) - expected).max() <= 1


def test_a_raw_scene_is_shrunk_as_in_training(paper, paper_folder, dataset, tmp_path):
    raw = site(256)
    shrunk = paper.predict(*(image.resize((128, 128), Image.Resampling.NEAREST) for image in raw))
    assert paper.predict(*raw) == shrunk.resize((256, 256), Image.Resampling.LANCZOS)
    main(["--model", str(paper_folder), "--data", str(dataset), "--out", str(tmp_path)])
    assert read_photo(tmp_path / "test_0.png").shape == (128, 128, 3)


def test_keep_shrinks_a_raw_scene_in_the_same_way(paper, monkeypatch):
    pre, seen = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8), []
    monkeypatch.setattr(paper, "generate", lambda site, *_: seen.append(site) or site)
    for keep in (False, True):
        paper.predict(Image.fromarray(pre), site(256)[1], keep=keep)
    assert np.array_equal(*seen)


def test_a_path_in_any_script_can_be_printed(files, tmp_path, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    main([*map(str, files), "--out", str(tmp_path / "市.png")])
    assert (tmp_path / "市.png").exists() and b"u5e02.png" in pipe.buffer.getvalue()


@pytest.mark.parametrize("sampler", ["ddpm", "plms"])
def test_a_seed_gives_one_image_whatever_the_batch(small, monkeypatch, sampler):
    def pixels(seed):
        return np.asarray(small.predict(*site(128), seed, 4, sampler)).astype(int)

    first, other = pixels(1), pixels(2)
    monkeypatch.setattr("updiff.inference.tiled.BATCH_PIXELS", 1)
    assert abs(pixels(1) - first).max() <= 1 < abs(other - first).mean()


def test_noise_belongs_to_a_place():
    field = noise_field(3, range(200), range(200), 4)
    assert torch.equal(noise_field(3, range(60, 131), range(7, 70), 4), field[..., 60:131, 7:70])
    assert field.std() == pytest.approx(1, abs=0.01) and len(field.unique()) > 0.99 * field.numel()


def test_a_local_model_leaves_far_land_and_empty_plans_alone(small):
    pre, plan = site(320)[0], np.zeros((320, 320), bool)
    assert small.predict(pre, Image.fromarray(plan)) == pre
    plan[10:40, 10:40] = True
    changed = (np.asarray(small.predict(pre, Image.fromarray(plan))) != np.asarray(pre)).any(-1)
    assert changed[plan].mean() > 0.99 and not changed[125:].any() and not changed[:, 125:].any()


@pytest.mark.parametrize(
    "settings",
    [{"steps": 0}, {"steps": 1001}, {"sampler": "euler"}, {"guidance": np.nan}, {"seed": -1},
     {"noise": torch.zeros(4, 3, 3)}, {"pixel_size": 0}, {"pixel_size": np.nan}, {"margin": 64}],
)  # fmt: skip
def test_bad_settings_are_refused(small, settings):
    with pytest.raises(updiff.InputError):
        small.predict(*site(64), **settings)


def test_the_command_gives_what_predict_gives(files, small_folder, tmp_path):
    main([*files, "--out", str(tmp_path / "new" / "out.png"), "--seed", "5", "--steps", "3"])
    expected = updiff.load(small_folder).predict(files[3], files[5], seed=5, steps=3)
    assert np.array_equal(read_photo(tmp_path / "new" / "out.png"), expected)


def test_each_of_several_futures_can_be_made_again(files, tmp_path):
    main([*files, "--out", str(tmp_path / "a.png"), "--seed", "4", "--count", "3"])
    main([*files, "--out", str(tmp_path / "b.png"), "--seed", "6"])
    futures = [(tmp_path / f"a-seed{seed}.png").read_bytes() for seed in (4, 5, 6)]
    assert len(set(futures)) == 3 and futures[2] == (tmp_path / "b.png").read_bytes()
    assert (tmp_path / "a-sheet.png").exists()


def test_bad_input_gets_one_line_and_no_output(files, dataset, tmp_path, refused):
    out = ["--out", tmp_path / "out.png"]
    site(64)[1].save(tmp_path / "smaller.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "smaller.png is 64×64" in refused(
        main, *files, *out, "--change", tmp_path / "smaller.png"
    )
    assert "not a change map" in refused(main, *files, *out, "--change", files[3])
    assert "is an input" in refused(main, *files, "--out", files[3])
    assert "as an image" in refused(main, *files, "--out", tmp_path / "out.txt")
    assert "not a model folder" in refused(main, *files, *out, "--model", tmp_path)
    assert "--out is needed" in refused(main, *files)
    assert "device" in refused(main, *files, *out, "--device", "abacus")
    assert "own images" in refused(
        main, *files[:2], "--data", dataset, "--out", dataset / "train/B"
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_full_disk_keeps_the_earlier_output(files, tmp_path, refused, monkeypatch):
    def full(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "out.png").write_bytes(b"earlier")
    monkeypatch.setattr(type(tmp_path), "write_bytes", full)
    assert "out.png: cannot be written (No space" in refused(
        main, *files, "--out", tmp_path / "out.png"
    )
    assert (tmp_path / "out.png").read_bytes() == b"earlier" and not list(tmp_path.glob(".*"))


def test_a_damaged_model_is_named(files, small_folder, tmp_path, refused):
    model = shutil.copytree(small_folder, tmp_path / "model")
    command = [*files, "--model", model, "--out", tmp_path / "out.png"]
    tensors = {k: v.clone() for k, v in weights.read(model / "diffusion.safetensors").items()}
    tensors["unet.conv_out.bias"][0] = torch.nan
    weights.write(tensors, model / "diffusion.safetensors")
    assert "not finite" in refused(main, *command) and not (tmp_path / "out.png").exists()
    (model / "frozen.safetensors").unlink()
    assert "frozen.safetensors: no such file" in refused(main, *command)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"format": 3}))
    assert "format 3 is newer" in refused(main, *command)


def test_help_does_not_wait_for_torch():
    code = "import sys, updiff.__main__; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("top", [0, 30, 60])
def test_a_small_zone_takes_one_tile_wherever_it_lies(small, monkeypatch, top):
    batches, guided = [], small.model.guided
    monkeypatch.setattr(small.model, "guided", lambda *a: batches.append(len(a[0])) or guided(*a))
    photo, zone = torch.zeros(1, 3, 512, 512), torch.zeros(1, 1, 512, 512)
    zone[..., 8 * top : 8 * top + 32, 200:232] = 1
    new = small.generate(photo, 2 * zone - 1, torch.randn(1, 4, 64, 64), small.sampling(), zone)
    assert batches == [1] and (new * zone).any(dim=1).sum() == 32 * 32
