"""The small preset's stage 1: the light decoder, by pixel, perceptual and adversarial losses."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.decoder import LightDecoder
from updiff.diffusion import T
from updiff.training.critic import Critic, Features, idle, mean_of, without_learning
from updiff.training.task import Batch, Task

LATENT_NOISE = 0.6  # at most; so that a sampled latent's flaws are nothing new
PLAIN_EXAMPLES = 8000  # the first are learnt by their pixels alone
PIXEL, ADVERSARIAL = 2.0, 0.25  # weights, beside the perceptual loss's 1


class Finish(Task):
    def __init__(self, decoder: LightDecoder) -> None:
        super().__init__(nn.ModuleDict({"decoder": decoder}))
        self.features, self.critic = Features(), Critic()

    def layer(self, batch: Batch) -> tuple[Tensor, Tensor]:
        z = batch["z0"] + LATENT_NOISE * (batch["t"] / T).view(-1, 1, 1, 1) * batch["noise"]
        return cast(LightDecoder, self.model.decoder).layer(z, batch["pre"], batch["change"])

    def forward(self, batch: Batch) -> Batch:
        """Both players in one loss: each term reaches only its own player's weights."""
        colour, opacity = self.layer(batch)
        image, change = torch.lerp(batch["pre"], colour, opacity), batch["change"]
        pixel, number = F.l1_loss(image, batch["post"]), int(batch["number"][0])
        if self.training and number < PLAIN_EXAMPLES:
            # Left to the features at once, it settles on copying the site and ignores the latent.
            plain = (
                pixel + F.l1_loss(colour, batch["post"]) + F.mse_loss(opacity, batch["zone"]) / 10
            )
            zero = idle(self.critic)
            return {"loss": plain + zero, "pixel": pixel, "perceptual": zero, "critic": zero}
        fake, real = (self.features(x, int(batch["t"][0])) for x in (image, batch["post"]))
        perceptual = mean_of([F.mse_loss(f, r) for f, r in zip(fake[1:], real[1:], strict=True)])
        scores = without_learning(self.critic, fake, change)
        fooled = mean_of([F.softplus(-score) for score in scores])
        on_fake = [F.softplus(score) for score in self.critic([x.detach() for x in fake], change)]
        critic = mean_of(on_fake + [F.softplus(-score) for score in self.critic(real, change)])
        loss = PIXEL * pixel + perceptual + ADVERSARIAL * fooled + critic
        return {"loss": loss, "pixel": pixel, "perceptual": perceptual, "critic": critic}

    def preview(self, example: Batch) -> list[Tensor]:
        image = torch.lerp(example["pre"], *self.layer(example))
        return [example["pre"], example["change"], image, example["post"]]
