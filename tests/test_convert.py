import os
import shutil
import sys
import types
from collections import defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests import standins
from updiff.commands.convert import main
from updiff.io import weights
from updiff.methods import assembly
from weights_convert import names

pytestmark = pytest.mark.usefixtures("tiny")


def converted(source, out, *options):
    main([str(source), "--out", str(out), *map(str, options)])
    return assembly.read_model(out)


def same(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def save_with_foreign_classes(make, path):
    """Pickle objects of a library that is gone again when the file is read."""
    module = sys.modules["not_installed"] = types.ModuleType("not_installed")
    module.Settings = type("Settings", (), {"__module__": "not_installed"})
    settings = module.Settings()
    settings.content = defaultdict(dict, {"a": [np.float64(1), {2}]})
    torch.save(make(settings), path)
    del sys.modules["not_installed"]


def test_every_form_of_stable_diffusion_gives_the_same_model(sd, tmp_path, monkeypatch):
    extras = {
        "betas": torch.zeros(1000),
        "sqrt_recipm1_alphas_cumprod": torch.zeros(1000),
        "model_ema.diffusion_modeltime_embed0weight": torch.zeros(2),
        "cond_stage_model.transformer.text_model.embeddings.position_ids": torch.zeros(1, 77),
    }
    tensors = standins.tiny_sd() | extras
    save_file(tensors, tmp_path / "sd.safetensors")
    save_with_foreign_classes(
        lambda settings: {"state_dict": tensors, "callbacks": {type(settings): settings}},
        tmp_path / "sd.ckpt",
    )
    monkeypatch.setattr(weights, "download", lambda repo, name, remedy: sd / name)
    sources = [sd, tmp_path / "sd.safetensors", tmp_path / "sd.ckpt", "someone/stable-diffusion"]
    first, *others = (converted(s, tmp_path / f"out{n}") for n, s in enumerate(sources))
    assert all(same(first, other) for other in others)
    assert torch.equal(first.unet.conv_out.bias, tensors["model.diffusion_model.out.2.bias"])


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"state_dict": standins.tiny_sd(), "trap": Trap()}, tmp_path / "sd.ckpt")
    converted(tmp_path / "sd.ckpt", tmp_path / "out")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("tile", [128, 64])
def test_an_authors_checkpoint_keeps_every_weight(sd, tmp_path, tile):
    config = standins.replace(standins.PAPER, tile=tile)
    expected = standins.random_model(config).state_dict()
    vae = weights.under("vae.", expected)
    entries = {
        "model": standins.as_theirs(standins.listed("updiff_model_512.tsv"), names.UNET, expected),
        "autoencoder": standins.as_theirs(
            standins.listed("updiff_autoencoder.tsv"), names.VAE, vae
        ),
    }
    save_with_foreign_classes(
        lambda s: entries | {"config_dict": s, "iters": 7}, tmp_path / "a.pth"
    )
    model = converted(sd, tmp_path / "out", "--updiff", tmp_path / "a.pth")
    assert model.config.tile == tile
    for name, tensor in model.named_parameters():
        assert name.startswith("vae.") or torch.equal(tensor, expected[name])


@pytest.mark.parametrize(
    "key",
    [
        "model.diffusion_model.input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight",
        "model.diffusion_model.output_blocks.3.0.in_layers.2.bias",
        "first_stage_model.decoder.up.1.block.2.conv1.weight",
        "cond_stage_model.transformer.text_model.encoder.layers.7.mlp.fc1.bias",
    ],
)
@pytest.mark.parametrize("fault", ["missing", "shape", "unknown"])
def test_a_faulty_tensor_is_named(tmp_path, refused, key, fault):
    tensors = standins.tiny_sd()
    if fault == "missing":
        del tensors[key]
    else:
        key += "_extra" * (fault == "unknown")
        tensors[key] = torch.zeros(3)
    save_file(tensors, tmp_path / "sd.safetensors")
    line = refused(main, tmp_path / "sd.safetensors", "--out", tmp_path / "out")
    assert fault in line and key.split(".", 2)[2] in line
    assert [path.name for path in tmp_path.iterdir()] == ["sd.safetensors"]


@pytest.mark.parametrize("name", ["sd.ckpt", "sd.safetensors"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"<!DOCTYPE html><html>403</html>", "web page"),
        (b"PK\x03\x04 cut short", "truncated"),
        (None, "no such file"),
    ],
)
def test_a_file_that_is_not_weights_is_explained(tmp_path, refused, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    line = refused(main, tmp_path / name, "--out", tmp_path / "out")
    assert name in line and cause in line


@pytest.mark.parametrize(
    ("key", "family"), [("cond_stage_model.model.ln_final.bias", "SD 2"), ("conditioner.x", "SDXL")]
)
def test_other_families_are_refused(tmp_path, refused, key, family):
    save_file({key: torch.zeros(1)}, tmp_path / "sd.safetensors")
    assert family in refused(main, tmp_path / "sd.safetensors", "--out", tmp_path / "out")


def test_an_existing_folder_is_left_alone(sd, small_folder, tmp_path, refused):
    out = shutil.copytree(small_folder, tmp_path / "out")
    assert "already exists" in refused(main, sd, "--out", out)
    assert assembly.read_config(out) == standins.SMALL


def test_without_a_network_it_says_how_to_give_a_copy(tmp_path, refused, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "give its path" in refused(main, "someone/not-cached", "--out", tmp_path / "out")
