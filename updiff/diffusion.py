"""The diffusion process: Eqs. 5 to 8. Time counts from 0, and t = -1 is the clean latent."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

T = 1000

# The paper calls β linear, but Stable Diffusion's frozen weights were trained with √β linear.
BETAS = torch.linspace(0.00085**0.5, 0.012**0.5, T, dtype=torch.float64) ** 2
ALPHA_BARS = torch.cumprod(1 - BETAS, dim=0)
alpha_bars_on = cache(ALPHA_BARS.float().to)  # copied to each device once


def alpha_bar(t: int) -> float:
    return float(ALPHA_BARS[t]) if t >= 0 else 1.0


def signal_and_noise(t: Tensor) -> tuple[Tensor, Tensor]:
    """√ᾱ_t and √(1-ᾱ_t), shaped to scale a batch of latents."""
    bar = alpha_bars_on(t.device)[t].view(-1, 1, 1, 1)
    return bar.sqrt(), (1 - bar).sqrt()


def forward_step(z: Tensor, t: int, noise: Tensor) -> Tensor:
    """Eq. 5: one step of noising, from t-1 to t. Training jumps straight there, by Eq. 6."""
    beta = float(BETAS[t])
    return (1 - beta) ** 0.5 * z + beta**0.5 * noise


def add_noise(z0: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """Eq. 6: z_t, straight from z_0."""
    signal, sigma = signal_and_noise(t)
    return signal * z0 + sigma * noise


def noise_loss(predicted: Tensor, noise: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """Eq. 7. The paper weighs every time and place alike."""
    return (weight * F.mse_loss(predicted.float(), noise, reduction="none")).mean()


def reverse_step(z: Tensor, eps: Tensor, t: int, t_next: int, noise: Tensor) -> Tensor:
    """Eq. 8, where t_next = t-1. Over a longer stride, α is the product of the α's passed."""
    alpha = alpha_bar(t) / alpha_bar(t_next)
    mean = (z - (1 - alpha) / (1 - alpha_bar(t)) ** 0.5 * eps) / alpha**0.5
    # The paper prints β for the scale of the noise. β is its variance.
    return mean + (1 - alpha) ** 0.5 * noise if t_next >= 0 else mean


def eps_from_v(v: Tensor, z: Tensor, t: Tensor) -> Tensor:
    """A small network learns faster to predict v = √ᾱ ε - √(1-ᾱ) z_0, which gives ε."""
    signal, sigma = signal_and_noise(t)
    return signal * v + sigma * z
