"""From noise z_T to a clean latent. Each sampler is a function of a noise predictor ε(z, t)."""

import math
from collections.abc import Callable
from itertools import count, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from updiff.diffusion import T, alpha_bar, reverse_step

Eps = Callable[[Tensor, int], Tensor]

ADAMS_BASHFORTH = ((3, -1), (23, -16, 5), (55, -59, 37, -9))  # newest first; each over its sum


def timesteps(steps: int, power: float = 1.0) -> list[int]:
    """`steps` distinct times from T-1 down, then -1. A power over 1 crowds them at low noise."""
    return [i - 1 + round((T - steps) * (i / steps) ** power) for i in range(steps, -1, -1)]


def clean(z: Tensor, eps: Tensor, t: int) -> Tensor:
    """Eq. 6, solved for z_0."""
    return (z - (1 - alpha_bar(t)) ** 0.5 * eps) / alpha_bar(t) ** 0.5


def ddim_step(z: Tensor, eps: Tensor, t: int, t_next: int) -> Tensor:
    """Eq. 6 at t_next, with the z_0 and the ε that were estimated at t."""
    return alpha_bar(t_next) ** 0.5 * clean(z, eps, t) + (1 - alpha_bar(t_next)) ** 0.5 * eps


def ddpm(eps: Eps, z: Tensor, steps: int, rng: torch.Generator) -> Tensor:
    """The paper's sampler. Noise is drawn on the CPU, so a seed means the same on every device."""
    for t, t_next in pairwise(timesteps(steps)):
        z = reverse_step(z, eps(z, t), t, t_next, torch.randn(z.shape, generator=rng).to(z))
    return z


def ddim(eps: Eps, z: Tensor, steps: int, rng: torch.Generator) -> Tensor:
    for t, t_next in pairwise(timesteps(steps)):
        z = ddim_step(z, eps(z, t), t, t_next)
    return z


def plms(eps: Eps, z: Tensor, steps: int, rng: torch.Generator) -> Tensor:
    """The authors' sampler: DDIM on an ε that is extrapolated from the last four."""
    if steps < 4:  # strides this long cannot be extrapolated
        return ddim(eps, z, steps, rng)
    if T % steps == 0 and steps < T:
        times = [*range(1, T, T // steps)][::-1] + [0]
    else:  # their grid would take too many steps, or start past T
        times = timesteps(steps)
    history: list[Tensor] = []
    for t, t_next in pairwise(times):
        history = [eps(z, t), *history[:3]]
        if len(history) == 1:
            trial = ddim_step(z, history[0], t, t_next)
            estimate = (history[0] + eps(trial, t_next)) / 2
        else:
            weights = torch.tensor(ADAMS_BASHFORTH[len(history) - 2]).to(z)
            estimate = torch.stack(history, dim=-1) @ (weights / weights.sum())
        z = ddim_step(z, estimate, t, t_next)
    return z


def log_snr(t: int) -> float:
    return math.log(alpha_bar(t) / (1 - alpha_bar(t))) / 2


def dpm_plus_plus(eps: Eps, z: Tensor, steps: int, rng: torch.Generator) -> Tensor:
    """DPM-Solver++(2M): DDIM on a z_0 that is extrapolated to the middle of the step."""
    before: tuple[Tensor, int] | None = None
    for t, t_next in pairwise(timesteps(steps, power=1.5)):
        z0 = estimate = clean(z, eps(z, t), t)
        if before is not None and t_next >= 0:
            ratio = (log_snr(t_next) - log_snr(t)) / (log_snr(t) - log_snr(before[1]))
            estimate = z0 + ratio / 2 * (z0 - before[0])
        implied = (z - alpha_bar(t) ** 0.5 * estimate) / (1 - alpha_bar(t)) ** 0.5
        z, before = ddim_step(z, implied, t, t_next), (z0, t)
    return z


SAMPLERS = {"ddpm": ddpm, "ddim": ddim, "plms": plms, "dpm++": dpm_plus_plus}


class Sampling(NamedTuple):
    """The choices for one image."""

    sampler: str
    steps: int
    guidance: float
    seed: int = 0
    progress: Callable[[float], object] = lambda fraction: None

    def run(self, eps: Eps, z: Tensor) -> Tensor:
        passes = count()

        def reported(z: Tensor, t: int) -> Tensor:
            self.progress(next(passes) / (self.steps + 1))  # PLMS makes one pass more
            return eps(z, t)

        rng = torch.Generator().manual_seed(self.seed)
        return SAMPLERS[self.sampler](reported, z, self.steps, rng)
