"""The paper's equations, each against a derivation that does not use our code for it."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.standins import PAPER, SMALL, random_model
from updiff import diffusion, layers
from updiff.diffusion import T, alpha_bar
from updiff.layout import GatedCrossAttention
from updiff.methods.assembly import read_model
from updiff.training.data import draw_noise

NO, YES = torch.tensor([False]), torch.tensor([True])


def site():
    return torch.rand(1, 3, 128, 128) * 2 - 1, torch.randn(1, 1, 128, 128).sign()


def gaussian_eps(mean, std):
    """E[ε | z_t] when z_0 ~ N(mean, std²): what a perfect network would predict."""

    def eps(z, t):
        bar = alpha_bar(t)
        return (1 - bar) ** 0.5 * (z - bar**0.5 * mean) / (bar * std**2 + 1 - bar)

    return eps


def test_eq1_the_map_is_a_convnext_of_the_site_and_the_plan():
    encoder, (pre, change) = random_model(PAPER).layout, site()
    x = encoder.to_rgb(F.interpolate(torch.cat([pre, change], 1), scale_factor=0.5))
    x = encoder.convnext.stem(x)
    for stage in encoder.convnext.stages:
        x = stage(x)
    assert x.shape == (1, 16, 2, 2)
    torch.testing.assert_close(encoder(pre, change, NO).map, x)


def test_eq1_the_map_is_added_after_the_attention_block():
    model = random_model(PAPER)
    transformer, layout = model.unet.down[0].transformer, model.layout(*site(), NO)
    x, shift = torch.randn(1, 8, 16, 16), torch.randn_like(layout.map)
    before, after = (
        transformer(x, transformer.sources(layout._replace(map=layout.map + s), model.prompts[:1]))
        for s in (0, shift)
    )
    # Only the output layer follows, so the change is linear, and each cell covers 8×8 positions.
    both = transformer.proj_out.weight @ transformer.layout_proj.weight[:, :, 0, 0]
    expected = torch.einsum("oc,bchw->bohw", both, shift)
    expected = expected.repeat_interleave(8, 2).repeat_interleave(8, 3)
    torch.testing.assert_close(after - before, expected, atol=1e-4, rtol=0)


def test_eq2_tokens_are_the_map_by_rows_plus_a_position():
    encoder = random_model(PAPER).layout
    encoder.mlp = torch.nn.Identity()
    layout = encoder(*site(), NO)
    for index, (row, column) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        expected = layout.map[0, :, row, column] + encoder.position[0, index]
        torch.testing.assert_close(layout.tokens[0, index], expected)


@pytest.mark.parametrize("attention", [layers.attention, layers.fast_attention])
def test_eq3_attention_is_a_mean_of_values_weighted_by_likeness(attention):
    q, k, v = torch.randn(3, 1, 1, 5, 4).double()
    result = attention(q, k, v)[0, 0]
    for row, query in zip(result, q[0, 0], strict=True):
        weights = [math.exp(float(query @ key) / math.sqrt(4)) for key in k[0, 0]]
        expected = sum(w * value for w, value in zip(weights, v[0, 0], strict=True)) / sum(weights)
        torch.testing.assert_close(row, expected)


@torch.no_grad()
def test_eq4_the_gate_scales_attention_to_the_layout_by_tanh_gamma():
    layer = GatedCrossAttention(8, heads=2, layout_width=6, expansion=4)
    x, tokens = torch.randn(1, 5, 8), torch.randn(1, 3, 6)
    ours = layer.attention
    assert torch.equal(layer(x, ours.keys_values(tokens)), x)  # γ starts at 0

    theirs = torch.nn.MultiheadAttention(8, 2, kdim=6, vdim=6, batch_first=True)
    theirs.q_proj_weight, theirs.k_proj_weight = ours.query.weight, ours.key.weight
    theirs.v_proj_weight, theirs.out_proj = ours.value.weight, ours.out
    layer.gate.fill_(0.7)
    expected = x + math.tanh(0.7) * theirs(F.layer_norm(x, [8]), tokens, tokens)[0]
    torch.testing.assert_close(layer(x, ours.keys_values(tokens)), expected)


def test_eq4_closed_gates_leave_stable_diffusion_unchanged(tiny, sd, tmp_path):
    from weights_convert.convert import convert

    convert(str(sd), tmp_path / "model", PAPER)
    model, z, t = read_model(tmp_path / "model"), torch.randn(1, 4, 16, 16), torch.tensor([300])
    results = [model.eps(z, t, model.condition(*site(), dropped, NO)) for dropped in (NO, NO, YES)]
    for module in list(model.modules()):  # Stable Diffusion has no such layer at all
        if isinstance(module, GatedCrossAttention):
            module.forward = lambda x, layout: x
    plain = model.eps(z, t, model.condition(*site(), NO, NO))
    assert plain.std() > 0.1 and all(torch.equal(result, plain) for result in results)


def test_eq5_one_step_shrinks_the_mean_and_adds_variance_beta():
    beta = np.linspace(0.00085**0.5, 0.012**0.5, 1000)[700] ** 2
    z = diffusion.forward_step(torch.full((400_000,), 3.0), 700, torch.randn(400_000))
    assert z.mean() == pytest.approx(3 * (1 - beta) ** 0.5, abs=5e-4)
    assert z.var() == pytest.approx(beta, rel=0.01)


def test_eq6_closed_form_matches_the_chain():
    z0 = z = torch.full((1, 1, 200, 200), 2.0)
    for t in range(T):
        z = diffusion.forward_step(z, t, torch.randn_like(z))
        if t in (0, 50, 400, 999):
            mean, shifted = (
                float(diffusion.add_noise(z0, torch.tensor([t]), e).mean()) for e in (0, 1)
            )
            assert z.mean() == pytest.approx(mean, abs=0.02)
            assert z.std() == pytest.approx(shifted - mean, rel=0.015)


def test_eq7_the_exact_eps_reaches_the_least_possible_loss():
    mean, std, t = 0.5, 0.6, 300
    z0, noise = mean + std * torch.randn(1, 1, 500, 500), torch.randn(1, 1, 500, 500)
    exact = gaussian_eps(mean, std)(diffusion.add_noise(z0, torch.tensor([t]), noise), t)
    signal = alpha_bar(t) * std**2
    least = signal / (signal + 1 - alpha_bar(t))  # Var[ε | z_t]
    assert diffusion.noise_loss(exact, noise) == pytest.approx(least, rel=0.01)
    assert diffusion.noise_loss(1.1 * exact, noise) > diffusion.noise_loss(exact, noise)


@pytest.mark.parametrize("config", [PAPER, SMALL], ids=["eps", "v"])
def test_eq7_is_the_mean_squared_error_of_what_the_network_predicts(config):
    model, t = random_model(config), torch.tensor([481])
    pre, change = (x[..., : config.tile, : config.tile] for x in site())
    condition = model.condition(pre, change, NO, NO)
    z0, noise = torch.randn(2, 1, 4, config.tile // 8, config.tile // 8)
    a, s = alpha_bar(481) ** 0.5, (1 - alpha_bar(481)) ** 0.5
    target = noise if config.prediction == "eps" else a * noise - s * z0
    expected = (model.unet(a * z0 + s * noise, t, condition) - target).square().mean()
    torch.testing.assert_close(model.loss(z0, t, noise, condition), expected)


def test_eq7_draws_t_uniformly():

    draws = [draw_noise(n, 8, SMALL, np.random.default_rng(n)) for n in range(5000)]
    counts = np.bincount([int(draw["t"]) // 100 for draw in draws])
    assert len(counts) == 10 and abs(counts - 500).max() < 30
    assert np.mean([bool(draw["dropped"]) for draw in draws]) == pytest.approx(0.1, abs=0.015)


def run_eq8(noise_scale):
    eps = gaussian_eps(0.5, 0.6)
    z = diffusion.add_noise(torch.tensor(0.5), torch.tensor([T - 1]), torch.randn(1, 1, 150, 150))
    for t in reversed(range(T)):
        z = diffusion.reverse_step(z, eps(z, t), t, t - 1, noise_scale(t) * torch.randn_like(z))
    return z


def test_eq8_with_the_exact_eps_recovers_the_gaussian():
    z = run_eq8(lambda t: 1)
    assert z.mean() == pytest.approx(0.5, abs=0.015)
    assert z.std() == pytest.approx(0.6, rel=0.02)


def test_eq8_as_printed_loses_the_variance():
    z = run_eq8(lambda t: float(diffusion.BETAS[t]) ** 0.5)  # √β · √β is the printed β
    assert z.std() < 0.1


def test_eq8_adds_no_noise_on_the_last_step():
    z, eps = torch.randn(2, 10)
    first, second = (diffusion.reverse_step(z, eps, 0, -1, torch.randn(10)) for _ in range(2))
    assert torch.equal(first, second)
