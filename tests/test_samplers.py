from itertools import pairwise

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.parity import synth
from tests.standins import PAPER, PARITY, SMALL, random_model
from tests.test_equations import NO, YES, gaussian_eps
from updiff import diffusion
from updiff.config import SAMPLER_NAMES
from updiff.samplers import SAMPLERS, Sampling, timesteps

EXPECTED = load_file(PARITY / "expected.safetensors")
COUNTS = [
    *range(1, 13),
    20,
    50,
    333,
    500,
    501,
    999,
    1000,
    *np.random.default_rng(0).integers(13, 999, 4),
]


def test_the_schedule_is_the_authors():
    torch.testing.assert_close(diffusion.ALPHA_BARS.float(), EXPECTED["alphas_cumprod"])


@pytest.mark.parametrize("steps", [5, 50])
def test_plms_is_the_authors(steps):
    def eps(z, t):
        return torch.lerp(gaussian_eps(0.4, 0.5)(z, t), gaussian_eps(0.5, 0.5)(z, t), 5)

    z = SAMPLERS["plms"](eps, 3**0.5 * synth.uniform("z", (1, 4, 8, 8)), steps, None)
    torch.testing.assert_close(z, EXPECTED[f"plms{steps}"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_every_step_count_has_that_many_falling_times(power):
    for steps in range(1, 1001):
        times = timesteps(steps, power)
        assert (len(times), times[0], times[-1]) == (steps + 1, 999, -1)
        assert all(a > b for a, b in pairwise(times))


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_samplers_approach_the_gaussian_at_any_step_count(name):
    start = torch.randn(4000)
    start = (start - start.mean()) / start.std() + 0.5 * diffusion.alpha_bar(999) ** 0.5
    for steps in map(int, COUNTS):
        times = []

        def eps(z, t, times=times):
            times.append(t)
            return gaussian_eps(0.5, 0.6)(z, t)

        z = SAMPLERS[name](eps, start, steps, torch.Generator().manual_seed(0))
        assert len(times) == steps + (name == "plms" and steps >= 4)
        assert min(times) >= 0 and max(times) <= 999
        assert z.mean() == pytest.approx(0.5, abs=0.05), steps
        assert z.std() == pytest.approx(0.6, abs=0.025 + 1.2 / steps), steps


def test_the_seed_chooses_the_noise_that_eq8_adds_on_the_way():
    first, again, other = (
        Sampling("ddpm", 20, 1, seed).run(gaussian_eps(0.5, 0.6), torch.zeros(1000))
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and (first - other).std() > 0.5


def test_dpm_plus_plus_is_of_second_order():
    bar, z = diffusion.alpha_bar(999), torch.tensor([1.5], dtype=torch.float64)
    exact = 0.5 + 0.6 * (z - bar**0.5 * 0.5) / (bar * 0.36 + 1 - bar) ** 0.5
    errors = {
        (name, n): float(abs(SAMPLERS[name](gaussian_eps(0.5, 0.6), z, n, None) - exact))
        for name in ("ddim", "dpm++")
        for n in (10, 40)
    }
    assert all(errors["dpm++", n] < errors["ddim", n] / 4 for n in (10, 40))


@pytest.mark.parametrize("config", [PAPER, SMALL], ids=["layout", "plan"])
def test_guidance_in_one_shared_pass_equals_two_plain_passes(config):
    model, px = random_model(config), config.tile
    site, plan = torch.randn(2, 3, px, px), torch.randn(2, 1, px, px).sign()
    z, t = torch.randn(2, 4, px // 8, px // 8), torch.tensor([400, 400])
    positive, negative = (
        model.eps(z, t, model.condition(site, plan, side.repeat(2), side.repeat(2)))
        for side in (NO, YES)
    )
    assert (positive - negative).abs().mean() > 1e-3
    for scale in (0, 1, 5):
        expected = negative + scale * (positive - negative)
        torch.testing.assert_close(
            model.guided(site, plan, scale)(z, 400), expected, atol=2e-4, rtol=0
        )
