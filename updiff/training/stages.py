"""The paper's two stages: fine-tune the autoencoder, then train the denoiser (Eq. 7)."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from updiff.config import LATENT_STRIDE, Settings
from updiff.data import Scene
from updiff.devices import to_tensor
from updiff.diffusion import T
from updiff.layers import ResBlock
from updiff.model import UPDiff, is_trained
from updiff.training import views
from updiff.training.task import Batch, Examples, Task, normal
from updiff.unet import Transformer
from updiff.vae import Autoencoder

DROP = 0.1  # the share of examples that train guidance's negative side
GOLDEN = (5**0.5 - 1) / 2


def draw_noise(number: int, size: int, config: Settings, rng: np.random.Generator) -> Batch:
    """Eq. 7's t and ε. Steps of the golden ratio make t uniform, and spread it over each batch."""
    channels, stride = config.noise
    return {
        "t": torch.tensor([int((number * GOLDEN + 0.02 * rng.random()) % 1 * T)]),
        "noise": normal(rng, 1, channels, size // stride, size // stride),
        "dropped": torch.tensor([rng.random() < DROP]),
    }


def paper_examples(scenes: list[Scene], config: Settings, seed: int) -> Examples:
    def make(number: int, rng: np.random.Generator) -> Batch:
        scene = scenes[views.shuffled(seed, number, len(scenes))]
        pre, post, change = map(to_tensor, views.shrunk_view(scene, config, rng))
        example = draw_noise(number, config.tile, config, rng)
        posterior = normal(rng, *example["noise"].shape)
        return example | {"pre": pre, "post": post, "change": change, "posterior": posterior}

    return Examples(make, seed, len(scenes))


def use_checkpointing(model: nn.Module) -> None:
    """Compute each block again in the backward pass, rather than keep what is inside it."""
    for module in model.modules():
        if isinstance(module, ResBlock | Transformer) or getattr(module, "is_block", False):
            module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]


class Reconstruction(Task):
    """Stage 1: the whole autoencoder, on the later images, with no KL term."""

    def __init__(self, vae: Autoencoder, lpips: nn.Module) -> None:
        super().__init__(nn.ModuleDict({"vae": vae.requires_grad_()}))
        self.lpips = lpips

    def reconstruct(self, batch: Batch) -> Tensor:
        vae = self.model.vae
        assert isinstance(vae, Autoencoder)
        return vae.decode(vae.encode(batch["post"], batch["posterior"]))

    def forward(self, batch: Batch) -> Batch:
        image = self.reconstruct(batch).float()
        mse, lpips = F.mse_loss(image, batch["post"]), self.lpips(image, batch["post"]).mean()
        return {"loss": mse + lpips, "mse": mse, "lpips": lpips}

    def preview(self, example: Batch) -> list[Tensor]:
        return [example["pre"], example["change"], self.reconstruct(example), example["post"]]


class Denoising(Task):
    """Stage 2: the layout encoder and what lets it into the UNet."""

    model: UPDiff

    def __init__(self, model: UPDiff) -> None:
        super().__init__(model)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(is_trained(name, model.config))

    def forward(self, batch: Batch) -> Batch:
        model, dropped = self.model, batch["dropped"]
        z0 = batch["z0"] if "z0" in batch else model.vae.encode(batch["post"], batch["posterior"])
        condition = model.condition(
            batch["pre"], batch["change"], dropped, torch.zeros_like(dropped)
        )
        # Outside its zone a small model's example only asks for a copy, which counts for less.
        weight = 0.25 + F.avg_pool2d(batch["zone"], LATENT_STRIDE) if "zone" in batch else 1
        return {"loss": model.loss(z0, batch["t"], batch["noise"], condition, weight)}
