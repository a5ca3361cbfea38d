"""What makes each baseline the method that it is named for, and that each learns."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import standins
from updiff import config, diffusion
from updiff.baselines import ddpm_cd, patchgan, spade, vq
from updiff.baselines.networks import NETWORKS
from updiff.common.pixels import to_tensor
from updiff.common.ranks import Ranks
from updiff.methods import stages
from updiff.samplers import Sampling
from updiff.training import data, loop
from updiff.training.data import Examples

pytestmark = pytest.mark.usefixtures("tiny")


class PixelDistance(torch.nn.Module):
    """In place of LPIPS, which on random weights is slow and teaches nothing."""

    def forward(self, a, b):
        return (a - b).abs().mean(dim=(1, 2, 3))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module in (spade, vq):
        monkeypatch.setattr(module, "load_lpips", PixelDistance)
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 100)


def network(name, **changes):
    method = NETWORKS[name]
    return method.build(replace(method.config("small", standins.SMALL), **changes))


def task_of(name):
    return stages.METHODS[name, "small"].stages[-1].task.loss(network(name))


def examples(settings, seed=0):
    """Land of any grey, on which each planned square becomes a red one."""

    def make(number, rng):
        plan, (top, left) = np.zeros((32, 32), bool), rng.integers(0, 16, 2)
        plan[top : top + 16, left : left + 16] = True
        site = np.full((32, 32, 3), rng.integers(256), np.uint8)
        post = np.where(plan[..., None], np.uint8([240, 40, 40]), site)
        images = {"site": to_tensor(site), "post": to_tensor(post), "plan": to_tensor(plan)}
        return images | data.draw_noise(number, 32, settings, rng)

    return Examples(make, seed, 1000)


def batch_for(model):
    return examples(model.config).batch(range(100, 102))


def inputs_of(module):
    seen = []
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    return seen


def reached(loss, module):
    found = torch.autograd.grad(loss, [*module.parameters()], retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in found)


@pytest.mark.parametrize("name", config.BASELINES)
def test_it_learns_to_build_where_the_plan_says(name):
    model = network(name)
    cpu, series = Ranks(torch.device("cpu")), examples(model.config)
    for stage in stages.METHODS[name, "small"].stages:
        hyper = replace(stage.hyper, warmup=1, lr=5e-3, ema=0)
        trainer = loop.Trainer(stage.task.loss(model.requires_grad_()), hyper, cpu, torch.float32)
        for step in range(120 if name in ("ddpm", "vqvae", "vqgan") else 60):
            trainer.accumulate(loop.micro_batches(series, range(4 * step, 4 * step + 4), 4, cpu))
            trainer.state.update()
    errors = []
    for unseen in (examples(model.config, seed=1).batch([n]) for n in range(16)):
        site, plan, how = unseen["site"], unseen["plan"], Sampling("ddim", 5, 1)
        with torch.no_grad():
            image = model.generate(site, plan, unseen["noise"], how)
        wrong = (image - unseen["post"]).square().mean(dim=1, keepdim=True)
        errors.append([wrong[plan > 0].mean(), wrong[plan < 0].mean()])
    on_the_plan, around_it = np.mean(errors, axis=0)
    assert on_the_plan < 0.25  # a copy of the site has 0.9, and any one grey 0.5
    assert around_it < 0.15  # and any one colour for all sites, 0.33


def test_unet_carries_detail_past_its_bottleneck():
    model = network("unet")
    model.down[1].register_forward_hook(lambda module, inputs, output: 0 * output)
    site, plan = torch.zeros(1, 3, 32, 32), torch.zeros(1, 1, 32, 32)
    spotted = site.clone()
    spotted[..., 4, 4] = 1
    differs = (model(spotted, plan, None) != model(site, plan, None)).any(dim=1)[0]
    assert differs[4, 4] and not differs[16:].any()


def test_unet_plus_plus_nests_its_skips_and_supervises_every_depth():
    task = task_of("unet++")
    model, made = task.model, {}
    nodes = {f"{i}_0": convs for i, convs in enumerate(model.down)} | dict(model.nodes)
    for key, node in nodes.items():
        node.register_forward_hook(lambda _, i, out, key=key: made.update({key: out}))
    read = {}
    for key, node in model.nodes.items():
        node.register_forward_pre_hook(lambda _, i, key=key: read.update({key: i}))
    loss = task(batch_for(model))["loss"]
    sources = {key: [k for x in read[key] for k in made if made[k] is x] for key in read}
    assert sources == {"0_1": ["1_0", "0_0"], "1_1": ["2_0", "1_0"], "0_2": ["1_1", "0_0", "0_1"]}
    assert len(model.outs) == 2 and all(reached(loss, out) for out in model.outs)


def test_spade_forgets_the_statistics_and_takes_them_from_the_layout_place_by_place():
    norm, x, layout = (
        spade.AdaptiveNorm(4, 2, 8),
        torch.randn(1, 4, 16, 16),
        torch.zeros(1, 2, 16, 16),
    )
    plain = norm(x, layout)
    torch.testing.assert_close(norm(3 * x + torch.randn(4, 1, 1), layout), plain, atol=1e-4, rtol=0)
    layout[..., :4, :4] = 1
    differs = (norm(x, layout) != plain).any(dim=1)[0]
    assert differs[:4, :4].all() and not differs[6:].any() and not differs[:, 6:].any()


def test_spade_matches_features_at_two_scales():
    task = task_of("spade")
    seen = [inputs_of(scale) for scale in task.discriminator.scales]
    batch = batch_for(task.model)
    values = task(batch)
    assert [calls[0][0].shape[-1] for calls in seen] == [32, 16]
    assert reached(values["matching"], task.model)
    real = task.discriminator(batch["post"], batch["site"], batch["plan"])
    assert spade.feature_matching(real, real) == 0
    half_wrong = [real[0], [real[1][0] + 1, *real[1][1:]]]
    assert spade.feature_matching(half_wrong, real).item() == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["spade", "vqgan"])
def test_each_player_learns_only_from_its_own_loss(name):
    task = task_of(name)
    values = task(batch_for(task.model))
    weights = [*task.discriminator.parameters()]
    whole, own = (
        torch.autograd.grad(values[k], weights, retain_graph=True) for k in ("loss", "critic")
    )
    torch.testing.assert_close(whole, own)
    assert own[0].any() and not reached(values["critic"], task.model)
    assert reached(values["perceptual"], task.model)


@pytest.mark.parametrize("name", ["spade", "vqgan"])
def test_a_generators_loss_has_every_term(name):
    task = task_of(name)
    batch = batch_for(task.model)
    v, inputs = task(batch), (batch["site"], batch["plan"])
    scores = [
        layers[-1].mean() for layers in task.discriminator(task.model(*inputs, None), *inputs)
    ]
    fooling = -sum(scores) / len(scores)
    if name == "spade":
        expected = fooling + 10 * v["matching"] + 10 * v["perceptual"]
    else:
        expected = v["pixel"] + v["perceptual"] + 0.2 * v["weight"] * fooling
        expected += v["codebook"] + 0.25 * v["commitment"]
    torch.testing.assert_close(v["loss"] - v["critic"], expected)
    assert abs(fooling) > 1e-3


@pytest.mark.parametrize("name", ["unet", "unet++", "spade", "vqgan", "ddpm"])
def test_checkpointing_computes_blocks_again_and_changes_no_gradient(name):
    task = task_of(name)
    batch, layers = batch_for(task.model), [m for m in task.model.modules() if not [*m.children()]]
    calls, gradients = [inputs_of(layer) for layer in layers], []
    counts = [0]
    for _ in range(2):
        gradients.append(torch.autograd.grad(task(batch)["loss"], [*task.model.parameters()]))
        counts.append(sum(map(len, calls)) - counts[-1])
        loop.use_checkpointing(task)
    torch.testing.assert_close(*gradients)
    assert counts[2] > counts[1]


def test_spectral_normalisation():
    conv = patchgan.SpectralConv(16, 32, 4)
    conv.weight.data *= 50
    assert 1 <= torch.linalg.matrix_norm(conv.normalised().flatten(1), 2) < 1.15


def test_vq_passes_on_the_nearest_code_and_its_gradient_straight_through():
    book, latent = vq.Codebook(32), torch.randn(2, vq.CODE_WIDTH, 3, 5, requires_grad=True)
    passed, losses = book(latent)
    codes, z = F.normalize(book.codes), F.normalize(latent).movedim(1, -1)
    nearest = codes[(z[..., None, :] - codes).norm(dim=-1).argmin(-1)]
    torch.testing.assert_close(passed.movedim(1, -1), nearest)
    through = (torch.autograd.grad(x.sum(), latent, retain_graph=True) for x in (passed, z))
    torch.testing.assert_close(*through)
    torch.testing.assert_close(losses["commitment"], F.mse_loss(z, nearest))


def test_vq_commitment_moves_the_encoder_and_the_codebook_loss_the_codes():
    task = task_of("vqvae")
    values, model = task(batch_for(task.model)), task.model
    assert reached(values["commitment"], model.encoder) and reached(
        values["codebook"], model.codebook
    )
    assert not reached(values["commitment"], model.codebook)
    assert not reached(values["codebook"], model.encoder)
    parts = values["pixel"] + values["codebook"] + 0.25 * values["commitment"]
    torch.testing.assert_close(values["loss"], parts)


def test_vq_brings_stranded_codes_back_into_use():
    book = vq.Codebook(32)
    optimizer, used = torch.optim.Adam(book.parameters(), 0.03), []
    for _ in range(150):  # latents in a narrow cone, which only a few codes are nearest to
        losses = book(1 + 0.15 * torch.randn(1, vq.CODE_WIDTH, 16, 16))[1]
        optimizer.zero_grad()
        losses["codebook"].backward()
        optimizer.step()
        used.append(losses["used"])
    assert used[0] < 0.2 and used[-1] > 0.9


def test_vqgan_weighs_its_adversary_by_the_gradients_at_the_last_layer():
    last = torch.tensor([3.0, 4.0], requires_grad=True)
    weight = vq.adaptive_weight(last.square().sum(), 4 * last[0], last)
    assert weight.item() == pytest.approx(10 / 4) and not weight.requires_grad
    task = task_of("vqgan")
    batch = batch_for(task.model)
    before = task(batch)["weight"].item()
    task.discriminator.scales[0].score.weight.data *= 10
    assert task(batch)["weight"].item() == pytest.approx(before / 10, rel=1e-3)


def test_ddpm_minimises_eq7_on_the_pixels_themselves():
    model = network("ddpm", prediction="eps", signal=0.25)
    batch, seen = batch_for(model), inputs_of(model.unet)
    post, t, noise, inputs = (
        batch["post"],
        batch["t"],
        batch["noise"],
        (batch["site"], batch["plan"]),
    )
    model.unet.register_forward_hook(lambda *_: model.fold(noise + 0.5))
    assert model.loss(post, t, noise, *inputs).item() == pytest.approx(0.5**2, rel=1e-3)
    noisy, conditions = model.unfold(seen[0][0]).split([3, 4], dim=1)
    assert torch.equal(conditions, torch.cat(inputs, dim=1))
    expected = diffusion.add_noise(post / 4, t, noise)
    torch.testing.assert_close(F.normalize(noisy.flatten(1)), F.normalize(expected.flatten(1)))


@pytest.mark.parametrize("sampler", config.SAMPLER_NAMES)
def test_ddpm_samples_what_its_denoiser_believes_in(sampler, monkeypatch):
    model = network("ddpm", signal=0.25)
    example = examples(model.config).batch([0])
    monkeypatch.setattr(model, "denoised", lambda *_: example["post"])
    site, plan, how = example["site"], example["plan"], Sampling(sampler, 7, 1)
    image = model.generate(site, plan, example["noise"], how)
    torch.testing.assert_close(image, example["post"], atol=0.05, rtol=0)


def test_ddpm_cd_reads_frozen_features_of_both_inputs_at_three_times(monkeypatch):
    task, calls = task_of("ddpm-cd"), []
    model, batch = task.model, batch_for(task.model)
    features = model.backbone.unet.features
    monkeypatch.setattr(model.backbone.unet, "features", lambda *x: calls.append(x) or features(*x))
    task(batch)["loss"].backward()
    assert [int(t) for _, t in calls] == [50, 100, 400] * 2
    for (x, t), image in zip(calls, [batch["site"]] * 3 + [batch["plan"]] * 3, strict=True):
        noisy = diffusion.add_noise(image, t, batch["noise"])
        assert F.cosine_similarity(model.unfold(x).flatten(), noisy.flatten(), dim=0) > 0.9999
    assert all(p.grad is None for p in model.backbone.parameters())
    assert all(p.grad is not None for p in model.head.parameters())
    assert any(isinstance(m, ddpm_cd.SqueezeExcitation) for m in model.head.modules())


def test_sampling_updiff_and_the_training_loop_import_no_baseline(small_folder):
    load = f"updiff.load({str(small_folder)!r})"
    program = (
        f"import sys, updiff.training.loop, updiff.training.stage; {load}; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=standins.ROOT, text=True)
    assert "updiff.model" in loaded and "baselines" not in loaded
