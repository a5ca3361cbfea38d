"""The small preset's examples: a fixed set of views, whose latents are encoded once and cached.

Encoding costs far more than a small UNet's step. A latent may be cropped, but never flipped or
turned (it would decode to smears), so each view is turned, mirrored and coloured first.
"""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from tqdm import tqdm

from updiff.common.files import cache_folder
from updiff.common.pixels import to_tensor
from updiff.common.ranks import Ranks
from updiff.config import LATENT_CHANNELS, LATENT_STRIDE, Config, Settings, VAEConfig
from updiff.inference.region import REACH, distance, fade
from updiff.io import weights
from updiff.io.datasets import Scene, fingerprint
from updiff.training import views
from updiff.training.data import Batch, Examples, as_example, draw_noise, normal
from updiff.vae import Autoencoder, sample_posterior
from weights_convert.convert import read_vae
from weights_convert.sources import locate

CHUNK = 64  # views to a file
FEATHER = 16  # pixels


def encode(
    source: views.Views, count: int, config: VAEConfig, ranks: Ranks, dtype: torch.dtype
) -> torch.Tensor:
    """The autoencoder's moments for the first `count` views."""
    origin = str(config.source)
    if Path(origin).exists():  # unlike a Hub id, a path may come to hold other weights
        with locate(origin, "vae").open("rb") as file:
            origin = hashlib.file_digest(file, "sha256").hexdigest()
    name = f"{origin}-{fingerprint(source.scenes)}-{dtype}"
    folder = cache_folder() / "latents" / "".join(c if c.isalnum() else "-" for c in name)[-120:]
    chunks = [range(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK)]
    paths = [folder / f"{chunk.start}-{chunk.stop}.safetensors" for chunk in chunks]

    @cache
    def encoder() -> torch.nn.Module:
        vae = Autoencoder(config)
        vae.load_state_dict(read_vae(str(config.source), config))
        return vae.encoder.to(ranks.device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def fill(indices: range) -> None:
        missing = [index for index in indices if not paths[index].exists()]
        for index in tqdm(missing, "encoding views", disable=not (missing and ranks.leads)):
            posts = (to_tensor(source.view(n)[1]).to(ranks.device, dtype) for n in chunks[index])
            weights.write({"moments": torch.cat([encoder()(post) for post in posts])}, paths[index])

    fill(ranks.share(range(len(chunks))))
    ranks.wait()
    fill(range(len(chunks)))  # another node's share is in another node's cache
    return torch.cat([weights.read(path)["moments"] for path in paths])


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
        self, scenes: list[Scene], count: int, config: Settings, ranks: Ranks, dtype: torch.dtype
    ) -> None:
        source = views.Views(scenes)
        self.view, self.count, self.config = cache(source.view), count, config
        self.moments = None
        if isinstance(config, Config):  # the baselines work on pixels
            self.moments = encode(source, count, config.vae, ranks, dtype)

    def examples(self, size: int, on_change: float, seed: int) -> Examples:
        """Crops of `size` pixels; for UP-Diff, each with its latent z_0."""
        cells = size // LATENT_STRIDE

        def make(number: int, rng: np.random.Generator) -> Batch:
            index = views.shuffled(seed, number, self.count)
            pixels, example = self.view(index), {}
            top, left = views.place(pixels[2], size, rng.random() < on_change, rng) // LATENT_STRIDE
            if self.moments is not None:
                moments = self.moments[index, None, :, top : top + cells, left : left + cells]
                noise = normal(rng, 1, LATENT_CHANNELS, cells, cells)
                example["z0"] = sample_posterior(moments, noise)
            pixels = views.crop(pixels, top * LATENT_STRIDE, left * LATENT_STRIDE, size)
            example |= alone_with_the_plan(pixels, self.config, rng)
            return example | draw_noise(number, size, self.config, rng)

        return Examples(make, seed, self.count)
