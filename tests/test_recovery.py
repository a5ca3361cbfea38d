"""No file of a run, missing or damaged, may lead to trained weights being replaced."""

import json
import re
import shutil

import pytest
import torch

from tests.test_training import contents
from updiff.commands.train import main
from updiff.io import weights
from updiff.training import loop

pytestmark = pytest.mark.usefixtures("tiny")

FULL = pytest.mark.full
DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(loop.Trainer, "validate", lambda *_: {})


def model(folder):
    """The values of every whole part."""
    parts = filter(weights.is_whole, folder.glob("*.safetensors"))
    return {name: tensor.clone() for part in parts for name, tensor in weights.read(part).items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def as_release_0_2_0(folder):
    """Its parts note no step, and its record has fewer options."""
    for part in folder.glob("*.safetensors"):
        weights.write(weights.read(part), part)
    record = json.loads((folder / "training" / "run.json").read_text())
    del record["start"], record["pixel_size"]
    (folder / "training" / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("options", "is_old"),
    [
        ("--preset small --method unet", False),
        pytest.param("--preset paper", False, marks=FULL),
        pytest.param("--preset paper", True, marks=FULL),
        pytest.param("--preset small", True, marks=FULL),
        pytest.param("--preset small --method ddpm-cd", False, marks=FULL),
        pytest.param("--preset small --method dminet", False, marks=FULL),
    ],
)
def test_any_one_damaged_file_is_mended_or_refused(command, tmp_path, refused, options, is_old):
    good, run, arguments = tmp_path / "good", tmp_path / "run", command(f"{options} --steps 2")
    main(command(f"{options} --steps 2", "good"))
    if is_old:
        as_release_0_2_0(good)
    trained, built_on = model(good), ("vae", "backbone")
    for file in (path.relative_to(good) for path in good.rglob("*.*")):
        is_state = file.match("training/*.safetensors") and file.stem not in built_on
        for damage in DAMAGES.values():
            shutil.rmtree(run, ignore_errors=True)
            damage(shutil.copytree(good, run) / file)
            assert re.search("different run|unknown", refused(main, *arguments, "--seed=1"))
            if is_state or file.name == "run.json":
                assert f"--from {run}" in refused(main, *arguments)
                assert all(x.read_text() == (good / "training" / x.name).read_text()
                           for x in run.glob("training/*.jsonl"))  # fmt: skip
            else:
                main(arguments)
            assert_same(model(run), trained)
            assert (run / "config.json").read_text() == (good / "config.json").read_text()


@pytest.mark.parametrize(
    "options", ["--preset small --method unet", pytest.param("--preset paper", marks=FULL)]
)
def test_the_weights_alone_are_kept_and_can_be_trained_on(command, tmp_path, refused, options):
    run, arguments = tmp_path / "run", command(f"{options} --steps 1")
    main(arguments)
    trained = model(run)
    for pattern in ("training/*.s*", "training/run.json", "training/*"):
        for path in run.glob(pattern):
            path.unlink()
        refused(main, *arguments, "--seed=1")
        refused(main, *arguments, "--method=spade")
        advice = re.search("`(.*)`", refused(main, *arguments))[1].split()
        assert_same(model(run), trained)
    main([*command(f"{options} --steps 1 --seed 1 --lr 1e-12", "next"), *advice])
    torch.testing.assert_close(model(tmp_path / "next"), trained, rtol=0, atol=1e-6)
    assert not (tmp_path / "next" / "training" / "vae.safetensors").exists()  # it was built on


def test_an_older_state_does_not_replace_newer_weights(command, tmp_path, refused):
    options, state = "--preset small --method unet --steps", "training/generator.safetensors"
    main(command(f"{options} 1"))
    older = (tmp_path / "run" / state).read_bytes()
    main(command(f"{options} 2"))
    (tmp_path / "run" / state).write_bytes(older)
    before = contents(tmp_path / "run")
    assert "out of date" in refused(main, *command(f"{options} 3"))
    assert contents(tmp_path / "run") == before


def test_a_run_that_has_trained_nothing_starts_over(command, tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Trainer, "fit", lambda *_: None)
    main(command("--stage diffusion"))
    first = contents(tmp_path / "run")["diffusion.safetensors"]
    main(command("--stage diffusion --seed 1"))
    assert contents(tmp_path / "run")["diffusion.safetensors"] != first
