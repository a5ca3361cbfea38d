"""Files that a release wrote, which every later version must open. Never make them again."""

import numpy as np
import pytest
import torch

import updiff
from tests.standins import ROOT
from updiff import config
from updiff.baselines.base import Regression
from updiff.io import weights
from updiff.io.photos import read_photo
from updiff.methods import stages
from updiff.methods.loading import read_generator
from updiff.training.optim import TrainState

FORMAT_1 = ROOT / "tests" / "format1"


def error_of(folder, noise):
    model = updiff.load(folder, "cpu", "fp32")
    result = model.predict(FORMAT_1 / "site.png", FORMAT_1 / "plan.png", noise=noise)
    return abs(np.asarray(result, int) - read_photo(folder / "expected.png")).max()


def test_a_folder_of_format_1_still_gives_its_image():
    assert error_of(FORMAT_1, torch.linspace(-2, 2, 4 * 8 * 8).view(4, 8, 8)) <= 1


@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_of_format_1_still_gives_its_image(method):
    noise = torch.linspace(-2, 2, 3 * 64 * 64).view(3, 64, 64).mul(100).sin()
    assert error_of(FORMAT_1 / "baselines" / method, noise) <= 1


def test_a_checkpoint_of_format_1_is_restored_whole():
    folder, (stage,) = FORMAT_1 / "baselines" / "unet", stages.METHODS["unet", "small"].stages
    task = Regression(read_generator(folder, torch.float32).float().requires_grad_())
    state = TrainState(task, stage.hyper, torch.device("cpu"), torch.float32)
    stored = weights.read(folder / "state.safetensors")
    state.load_state_dict(stored)
    torch.testing.assert_close(state.state_dict(), stored, rtol=0, atol=0)
    assert {key.rpartition("/")[2] for key in stored} > {"momentum", "exp_avg", "step"}


def test_a_file_converted_in_pieces_is_the_file_converted_whole(small_folder, monkeypatch):
    monkeypatch.setattr(weights, "PIECE", 1000)
    path = small_folder / "diffusion.safetensors"
    whole = {name: tensor.bfloat16() for name, tensor in weights.read(path).items()}
    torch.testing.assert_close(weights.read_as(path, torch.bfloat16), whole, rtol=0, atol=0)
