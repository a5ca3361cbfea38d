"""The inputs that the authors' network was given, and what it made of them."""

from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.parity.synth import uniform as u

EXPECTED = load_file(Path(__file__).parent / "expected.safetensors")
TIME = torch.tensor([481])


def error(ours, expected):
    assert ours.shape == expected.shape
    return float((ours.detach().float().cpu() - expected).norm() / expected.norm())


def inputs(px):
    change = torch.where(u("change", (1, 1, px // 32, px // 32)) > 0.5, 1.0, -1.0)
    change = change.repeat_interleave(32, 2).repeat_interleave(32, 3)
    return u("pre", (1, 3, px, px)), change, 3**0.5 * u("z", (1, 4, px // 8, px // 8))
