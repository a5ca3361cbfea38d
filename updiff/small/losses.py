"""The small preset's two losses: the light decoder's, and Eq. 7 on cached latents."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.config import LATENT_STRIDE, Config
from updiff.diffusion import T
from updiff.small.critic import Critic, Features, perceptual_loss
from updiff.small.decoder import LightDecoder
from updiff.training.adversarial import idle
from updiff.training.data import Batch
from updiff.training.losses import Denoising
from updiff.training.task import Task

LATENT_NOISE = 0.6  # at most; so that a sampled latent's flaws are nothing new
PLAIN_EXAMPLES = 8000  # the first are learnt by their pixels alone
PIXEL, ADVERSARIAL = 2.0, 0.25  # weights, beside the perceptual loss's 1


class Decoding(Task):
    """Stage 1: the light decoder, by pixel, perceptual and adversarial losses."""

    def __init__(self, config: Config) -> None:
        super().__init__(nn.ModuleDict({"decoder": LightDecoder(config)}))
        self.features, self.critic = Features(), Critic(config.plan_channels)

    def layer(self, batch: Batch) -> tuple[Tensor, Tensor]:
        z = batch["z0"] + LATENT_NOISE * (batch["t"] / T).view(-1, 1, 1, 1) * batch["noise"]
        return cast(LightDecoder, self.model.decoder).layer(z, batch["site"], batch["plan"])

    def forward(self, batch: Batch) -> Batch:
        colour, opacity = self.layer(batch)
        image, plan = torch.lerp(batch["site"], colour, opacity), batch["plan"]
        pixel, number = F.l1_loss(image, batch["post"]), int(batch["number"][0])
        if self.training and number < PLAIN_EXAMPLES:
            # Left to the features at once, it settles on copying the site and ignores the latent.
            plain = (
                pixel + F.l1_loss(colour, batch["post"]) + F.mse_loss(opacity, batch["zone"]) / 10
            )
            zero = idle(self.critic)
            return {"loss": plain + zero, "pixel": pixel, "perceptual": zero, "critic": zero}
        fake, real = (self.features(x, batch["t"][0]) for x in (image, batch["post"]))
        perceptual = perceptual_loss(fake, real)
        fooled, critic = self.critic.losses(fake, real, plan)
        loss = PIXEL * pixel + perceptual + ADVERSARIAL * fooled + critic
        return {"loss": loss, "pixel": pixel, "perceptual": perceptual, "critic": critic}

    def preview(self, example: Batch) -> list[Tensor]:
        image = torch.lerp(example["site"], *self.layer(example))
        return [example["site"], example["plan"], image, example["post"]]


class SmallDenoising(Denoising):
    """Stage 2."""

    def target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Outside its zone an example only asks for a copy, which counts for less."""
        return batch["z0"], 0.25 + F.avg_pool2d(batch["zone"], LATENT_STRIDE)
