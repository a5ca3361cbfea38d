"""The small preset's examples: a fixed set of views, whose latents are encoded once and cached.

Encoding costs far more than a small UNet's step. A latent may be cropped, but never flipped or
turned (it would decode to smears), so each view is turned, mirrored and coloured first.
"""

import hashlib
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from updiff.common.files import cache_folder
from updiff.common.pixels import to_tensor
from updiff.config import LATENT_CHANNELS, LATENT_STRIDE, Config, Settings, VAEConfig
from updiff.inference.region import REACH, distance, fade
from updiff.io import weights
from updiff.io.datasets import Scene, fingerprint
from updiff.training import views
from updiff.training.data import Batch, Examples, as_example, draw_noise, normal
from updiff.vae import Autoencoder, sample_posterior
from weights_convert.convert import read_vae
from weights_convert.sources import locate

FEATHER = 16  # pixels


class Moments:
    """The autoencoder's moments for a view, which is encoded when it is first asked for.

    Each is encoded alone, so its value does not depend on which run or rank came to it first.
    """

    def __init__(
        self,
        view: Callable[[int], views.Pixels],
        data: str,
        config: VAEConfig,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.view, self.config, self.device, self.dtype = view, config, device, dtype
        origin = str(config.source)
        if Path(origin).exists():  # unlike a Hub id, a path may come to hold other weights
            with locate(origin, "vae").open("rb") as file:
                origin = hashlib.file_digest(file, "sha256").hexdigest()
        name = "".join(c if c.isalnum() else "-" for c in f"{origin}-{data}-{dtype}")
        self.folder, self.lock = cache_folder() / "latents" / name[-120:], threading.Lock()

    @cached_property
    def encoder(self) -> torch.nn.Module:
        tensors = read_vae(str(self.config.source), self.config)
        vae = weights.fill(weights.skeleton(Autoencoder, self.config), tensors, self.config.source)
        return vae.encoder.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, index: int) -> torch.Tensor:
        path = self.folder / f"{index}.safetensors"
        if not weights.is_whole(path):
            post = to_tensor(self.view(index)[1]).to(self.device, self.dtype)
            with self.lock:  # several threads make batches
                moments = self.encoder(post)
            weights.write({"moments": moments}, path)
        return weights.read(path)["moments"].clone()  # which lets go of the mapped file


def already_built(plan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The buildings on one side of a random line."""
    labels, count = ndimage.label(plan)
    direction = rng.normal(size=2)
    places = [
        (rows.start, columns.start) @ direction for rows, columns in ndimage.find_objects(labels)
    ]
    return np.array([False, *(np.array(places) > rng.choice(places))])[labels] if count else plan


def alone_with_the_plan(pixels: views.Pixels, config: Settings, rng: np.random.Generator) -> Batch:
    """A pair that differs only near its plan: farther off, the site is taken from `post`.

    Real pairs are years apart, so every tree differs, and a model trained on them repaints all the
    land. From these it learns to build near the plan and to leave the rest, houses included.
    """
    built = already_built(pixels[2], rng) if rng.random() < 0.3 else np.zeros_like(pixels[2])
    example = as_example((*pixels[:2], pixels[2] & ~built), config)
    away = distance(pixels[2] & ~built)
    weight = fade(away, rng.uniform(2 * FEATHER, REACH), FEATHER)
    if built.any():
        weight *= (0.5 + (distance(built) - away) / FEATHER).clip(0, 1)
    zone = torch.from_numpy(weight)[None, None]
    return example | {"site": torch.lerp(example["post"], example["site"], zone), "zone": zone}


class CachedViews:
    """The views of one split, with their latents. Each stage crops them in its own way."""

    def __init__(
        self,
        scenes: list[Scene],
        count: int,
        config: Settings,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        source = views.Views(scenes)
        self.view, self.count, self.config = cache(source.view), count, config
        self.moments = None
        if isinstance(config, Config):  # the baselines work on pixels
            self.moments = cache(Moments(self.view, fingerprint(scenes), config.vae, device, dtype))

    def examples(self, size: int, on_change: float, seed: int) -> Examples:
        """Crops of `size` pixels; for UP-Diff, each with its latent z_0."""
        cells = size // LATENT_STRIDE

        def make(number: int, rng: np.random.Generator) -> Batch:
            index = views.shuffled(seed, number, self.count)
            pixels, example = self.view(index), {}
            top, left = views.place(pixels[2], size, rng.random() < on_change, rng) // LATENT_STRIDE
            if self.moments is not None:
                moments = self.moments(index)[..., top : top + cells, left : left + cells]
                noise = normal(rng, 1, LATENT_CHANNELS, cells, cells)
                example["z0"] = sample_posterior(moments, noise)
            pixels = views.crop(pixels, top * LATENT_STRIDE, left * LATENT_STRIDE, size)
            example |= alone_with_the_plan(pixels, self.config, rng)
            return example | draw_noise(number, size, self.config, rng)

        return Examples(make, seed, self.count)
