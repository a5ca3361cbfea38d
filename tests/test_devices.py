"""Choosing a device, and computing on one that is not the CPU, on any machine."""

from concurrent.futures import Future

import numpy as np
import pytest
import torch
from PIL import Image

import updiff
from tests import standins
from tests.elsewhere import DEVICE, Elsewhere
from updiff.commands import train
from updiff.common import devices
from updiff.io import weights
from updiff.methods import stages
from updiff.small import losses
from updiff.training import loop

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging"


@pytest.fixture
def gpu(monkeypatch):
    """Give the machine a GPU whose kernels fail with a message, or no GPU."""

    def install(failure):
        def convolve(*_):
            raise RuntimeError(failure)

        monkeypatch.setattr(devices, "has_nvidia_gpu", lambda: failure is not None)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
        monkeypatch.setattr(torch, "conv2d", convolve)
        monkeypatch.setattr(weights, "download", lambda *_, **__: pytest.fail("it downloaded"))

    return install


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (OLD_DRIVER, "/whl/cu126`"),
        (NO_KERNEL, "/whl/cu126`"),
        (None, "--device cpu"),
    ],
)
def test_the_paper_is_never_trained_on_the_cpu_unasked(gpu, refused, capsys, failure, advice):
    gpu(failure)
    assert advice in refused(train.main, "--dataset", "levir")
    assert devices.pick_device().type == "cpu"  # for lighter work, with a line that says why
    assert capsys.readouterr().err.count("pip install") == bool(failure)


def test_a_rank_without_a_gpu_of_its_own_does_not_take_the_cpu(gpu):
    gpu("CUDA error: invalid device ordinal")
    with pytest.raises(updiff.InputError, match="invalid device ordinal$"):
        devices.pick_device()


def test_fp32_on_a_gpu_is_not_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    devices.pick_dtype(torch.device("cuda"), "fp32")
    assert not torch.backends.cudnn.allow_tf32


def test_only_a_card_that_needs_checkpointing_has_it():
    for stage in stages.METHODS["updiff", "paper"].stages:
        micro, gib = stage.hyper.micro_batch, 2**30
        assert not stage.needs_checkpointing(micro, torch.float16, 15 * gib)
        assert stage.needs_checkpointing(micro, torch.float16, 10 * gib)
        assert stage.needs_checkpointing(micro, torch.float32, 15 * gib)
        assert stage.needs_checkpointing(4 * micro, torch.float16, 31 * gib)


@pytest.fixture
def elsewhere(tiny, monkeypatch):
    def at_once(_, work, *arguments):  # another thread would be outside the mode
        future = Future()
        future.set_result(work(*arguments))
        return future

    monkeypatch.setattr(loop.ThreadPoolExecutor, "submit", at_once)
    monkeypatch.setattr(losses, "PLAIN_EXAMPLES", 2)
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)
    with Elsewhere():
        yield


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    ["--preset paper", *(f"--preset small --method {m}" for m in train.METHODS if m != "cover")],
)
def test_training_resuming_and_sampling_on_another_device(
    elsewhere, command, tmp_path, capsys, monkeypatch, options
):
    monkeypatch.setenv("UPDIFF_CACHE", str(tmp_path / "cache"))
    for steps in (1, 2):
        train.main(command(f"{options} --device {DEVICE} --steps {steps}"))
    printed = capsys.readouterr().out
    assert f"Training on {DEVICE} in fp32; ranks: 1" in printed and "resumed at step 1" in printed
    if "dminet" not in options:
        pre, _, plan = standins.scene(0, 200, 150)
        site = Image.fromarray(pre), Image.fromarray(plan)
        there, here = (
            np.asarray(updiff.load(tmp_path / "run", device, "fp32").predict(*site, keep=True), int)
            for device in (DEVICE, "cpu")
        )
        assert abs(there - here).max() <= 1


@pytest.mark.full
def test_a_tensor_left_on_the_cpu_is_caught(elsewhere, command, monkeypatch):
    move = loop.Trainer.on_device
    monkeypatch.setattr(
        loop.Trainer, "on_device", lambda self, batch: move(self, batch) | {"noise": batch["noise"]}
    )
    with pytest.raises(RuntimeError, match="on two devices"):
        train.main(command(f"--stage diffusion --device {DEVICE} --steps 1"))
