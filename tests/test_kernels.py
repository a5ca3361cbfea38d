"""Each fast form against the plain one, and the paths that need a GPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import updiff
from tests.standins import PAPER, random_model
from tests.test_sampling import site
from updiff import layers
from updiff.commands import train
from updiff.common import devices
from updiff.inference import kernels, winograd

CPU = torch.device("cpu")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def error(ours, expected):
    return float((ours.float() - expected).norm() / expected.norm())


@pytest.mark.parametrize("scores", [40, 900, 2**21])
def test_attention_by_blocks(monkeypatch, scores):
    monkeypatch.setattr(layers, "SCORES", scores)
    q, (k, v) = torch.randn(2, 3, 37, 8), torch.randn(2, 2, 3, 11, 8)
    fast = layers.fast_attention(q.bfloat16(), k.bfloat16(), v.bfloat16())
    assert error(fast, layers.attention(q, k, v)) < 0.02


def test_a_convolution_as_one_product():
    conv, x = torch.nn.Conv2d(5, 7, 3, padding=1), torch.randn(2, 5, 3, 4)
    torch.testing.assert_close(kernels.convolve_by_product(conv, x), conv(x))


@pytest.mark.parametrize("shape", [(1, 37, 50), (7, 3, 9), (2, 24, 24)])
def test_winograd_gives_the_plain_result_and_gradient(monkeypatch, shape):
    monkeypatch.setattr(winograd, "PATCHES", 30)
    monkeypatch.setattr(winograd, "FEWEST", 0)
    convs = (torch.nn.Conv2d(96, 100, 3, padding=1), torch.nn.Conv2d(100, 96, 3, 2, padding=1))
    plain = torch.nn.Sequential(convs[0], torch.nn.SiLU(inplace=True), convs[1])
    fast = winograd.speed_up(copy.deepcopy(plain.requires_grad_(False)))
    x = torch.randn(shape[0], 96, *shape[1:], requires_grad=True)
    ours, expected = ((y := f(x), *torch.autograd.grad(y.square().sum(), x)) for f in (fast, plain))
    assert all(
        0 < error(a.detach(), b.detach()) < 1e-5 for a, b in zip(ours, expected, strict=True)
    )


def test_freed_memory_is_given_back_before_the_largest_activations(monkeypatch):
    calls, model = [], kernels.for_inference(random_model(PAPER), CPU, torch.float32)
    monkeypatch.setattr(kernels, "release_freed_memory", lambda: calls.append(1))
    model.vae.decode(torch.zeros(1, 4, 2, 2))
    assert len(calls) == PAPER.vae.blocks + 2


def test_folded_upsampling():
    plain, x = layers.Upsample(5, 7), torch.randn(2, 5, 6, 9)
    torch.testing.assert_close(kernels.FoldedUpsample(plain, torch.float32)(x), plain(x))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
@torch.no_grad()
def test_a_model_made_fast_gives_the_same_eps_and_image(dtype, tolerance):
    plain = random_model(replace(PAPER, unet=replace(PAPER.unet, widths=(64,) * 4)))
    fast = kernels.for_inference(copy.deepcopy(plain), CPU, dtype)
    pre, change, z = (
        torch.rand(1, 3, 128, 128),
        torch.ones(1, 1, 128, 128),
        torch.randn(1, 4, 16, 16),
    )
    low = pre.to(dtype), change.to(dtype)
    assert error(fast.guided(*low, 2)(z, 400), plain.guided(pre, change, 2)(z, 400)) < tolerance
    assert error(fast.decode(z, *low), plain.decode(z, pre, change)) < tolerance


@pytest.mark.parametrize(("major", "dtype"), [(7, torch.float16), (8, torch.bfloat16)])
def test_precision_suits_the_device(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    monkeypatch.setattr(devices, "has_cpu_bf16", lambda: False)
    assert devices.pick_dtype(torch.device("cuda")) == dtype
    assert devices.pick_dtype(CPU) == torch.float32


@cuda
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("folder", ["small_folder", "paper_folder"])
def test_a_gpu_samples_as_the_cpu_does(request, folder, precision):
    folder = request.getfixturevalue(folder)
    cpu, gpu = (
        np.asarray(
            updiff.load(folder, *where).predict(*site(200), sampler="ddpm", keep=True), float
        )
        for where in (("cpu", "fp32"), ("cuda", precision))
    )
    assert abs(cpu - gpu).mean() < 6


@cuda
@pytest.mark.parametrize("options", ["--precision fp16", "--preset small", "--method dminet"])
def test_a_gpu_trains_and_resumes(tiny, dataset, sd, tmp_path, capsys, options):
    paths = ["--data", str(dataset), "--sd", str(sd), "--out", str(tmp_path)]
    for steps in (2, 3):
        train.main(
            [*paths, *f"--dataset levir --device cuda --views 4 --steps {steps} {options}".split()]
        )
    assert "resumed at step 2" in capsys.readouterr().out
