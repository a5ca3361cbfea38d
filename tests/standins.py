"""Tiny models, data and checkpoints of the same form as the real ones, made without a network.

Run as a module, this is train.py with the tiny presets in place.
"""

import sys
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.parity import synth
from updiff import config
from updiff.baselines import vq
from updiff.baselines.networks import NETWORKS
from updiff.config import Config, LayoutConfig, UNetConfig, VAEConfig
from updiff.io import models, weights
from updiff.methods import assembly
from updiff.model import is_trained
from updiff.text import TextEncoder
from weights_convert import names
from weights_convert.sources import PREFIXES

ROOT = Path(__file__).parent.parent
PARITY = ROOT / "tests" / "parity"

LAYOUT = LayoutConfig((8, 8, 8, 16), (3, 3, 9, 3), None, 16)
VAE = VAEConfig((4, 8, 16, 16), groups=2)
PAPER = Config(
    UNetConfig((8, 16, 32, 32), heads=2, groups=2, text_width=64),
    LAYOUT,
    VAE,
    tile=128,
    raw_scene=256,
    steps=2,
)
SMALL = replace(
    config.SMALL,
    unet=UNetConfig((16, 16), 1, (1,), heads=2, groups=2, expansion=1, text_width=0),
    layout=replace(LAYOUT, depths=(1, 1, 1, 1)),
    vae=replace(VAE, source="given as --sd"),
    decoder_widths=(16, 16, 8),
    tile=64,
    steps=2,
)


def listed(manifest):
    return [line.split("\t")[0] for line in (PARITY / manifest).read_text().splitlines()]


def filled(shapes):
    return {name: synth.weight(name, tuple(tensor.shape)) for name, tensor in shapes.items()}


def random_model(settings):
    """Every weight matters: no gate is closed, and no layer is zero."""
    return assembly.assemble(settings, filled(assembly.skeleton(settings).state_dict()), "")


def write_model(settings, folder):
    tensors = random_model(settings).state_dict()
    trained = {k: tensors.pop(k) for k in list(tensors) if is_trained(k, settings)}
    models.Manifest("updiff", asdict(settings)).write(folder)
    models.save_part(folder, "updiff", "diffusion", trained)
    models.save_part(folder, "updiff", "frozen", tensors)
    return folder


def as_theirs(keys, rules, shapes):
    """Tensors under a real file's names, at the tiny model's sizes."""
    ours = {key: names.rename(key, rules) for key in keys}
    return {key: synth.weight(name, tuple(shapes[name].shape)) for key, name in ours.items()}


def tiny_sd():
    shapes = assembly.skeleton(PAPER).state_dict()
    shapes["unet.conv_in.weight"] = shapes["unet.conv_in.weight"][:, :4]
    with torch.device("meta"):
        text = TextEncoder(PAPER.unet.text_width).state_dict()
    parts = {
        "unet": (names.UNET, shapes),
        "vae": (names.VAE, weights.under("vae.", shapes)),
        "text_encoder": (names.TEXT, text),
    }
    tensors = {}
    for part, prefix in PREFIXES.items():
        keys = weights.under(prefix, dict.fromkeys(listed("sd_v1.tsv")))
        tensors |= weights.prefixed(prefix, as_theirs(keys, *parts[part]))
    return tensors


def write_sd_folder(folder):
    tensors = tiny_sd()
    for part, prefix in PREFIXES.items():
        stem = "model" if part == "text_encoder" else "diffusion_pytorch_model"
        (folder / part).mkdir(parents=True)
        save_file(weights.under(prefix, tensors), folder / part / f"{stem}.safetensors")
    return folder


def scene(seed, height=256, width=None):
    """Smooth land; the same with bright squares on it; and where those are."""
    rng, width = np.random.default_rng(seed), width or height
    coarse = rng.integers(40, 140, (height // 32 + 2, width // 32 + 2, 3), np.uint8)
    pre = np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))
    change = np.zeros((height, width), bool)
    for top, left in rng.integers(0, (max(1, height - 48), max(1, width - 48)), (4, 2)):
        change[top : top + 48, left : left + 48] = True
    return pre, np.where(change[..., None], 230, pre).astype(np.uint8), change


def write_scenes(folder, stems, members=("A", "B", "label"), size=256):
    for stem in stems:
        for member, pixels in zip(members, scene(sum(stem.encode()), size), strict=True):
            (folder / member).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / member / f"{stem}.png")


@cache
def random_imagenet(name):
    with torch.device("meta"):
        shapes = timm.create_model(name).state_dict()
    if name.startswith("vgg"):
        return filled({k: v for k, v in shapes.items() if k.startswith("features.")})
    with torch.random.fork_rng([]):  # reading real weights draws no random numbers either
        torch.manual_seed(0)
        return timm.create_model(name).state_dict()


def install(patch):
    patch.setattr(config, "PAPER", PAPER)
    patch.setattr(config, "SMALL", SMALL)
    patch.setattr(weights, "imagenet", random_imagenet)
    size = {"widths": (16, 16, 16), "blocks": 1, "groups": 2, "hidden": 16, "codes": 32, "steps": 2}
    for name, network in NETWORKS.items():
        tiny = replace(network, paper=size | {"patch": 2}, small=size | {"tile": 32})
        patch.setitem(NETWORKS, name, tiny)


if __name__ == "__main__":
    from updiff.commands.train import main

    install(pytest.MonkeyPatch())
    vq.PLAIN_EXAMPLES = 2
    main(sys.argv[1:])
