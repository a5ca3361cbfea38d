"""VQ-VAE (van den Oord et al., 2017) and VQGAN (Esser et al., 2021): one network, two losses."""

from typing import cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from updiff.baselines.base import Baseline, BaselineConfig, same_for_each_pixel
from updiff.baselines.patchgan import Discriminator, fooling_loss, hinge_loss
from updiff.config import VAEConfig
from updiff.evaluation.perceptual import load_lpips
from updiff.layers import start_as_identity
from updiff.training.adversarial import idle, without_learning
from updiff.training.data import Batch
from updiff.training.task import Task
from updiff.vae import Decoder, Encoder

CODE_WIDTH = 4
COMMITMENT = 0.25
ADVERSARIAL = 0.2  # the adversarial gradient's size, beside that of the reconstruction's
PLAIN_EXAMPLES = 3000  # VQGAN learns from the first by their pixels alone


class Codebook(nn.Module):
    """Codes and latents are short and of unit length (Yu et al., 2022), so few are out of reach."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(count, CODE_WIDTH) / CODE_WIDTH**0.5)

    def forward(self, latent: Tensor) -> tuple[Tensor, Batch]:
        """The nearest code at each position, and the losses that tie codes and latents together."""
        z = F.normalize(rearrange(latent, "b c h w -> (b h w) c").float())
        codes = F.normalize(self.codes.float())
        with torch.no_grad(), torch.autocast(z.device.type, enabled=False):
            likeness = z @ codes.T
            nearest = likeness.argmax(1)
        chosen = codes.index_select(0, nearest)
        passed = z + (chosen - z).detach()  # the gradient goes straight through
        passed = passed.view(len(latent), *latent.shape[2:], -1).movedim(-1, 1).to(latent.dtype)
        if not self.codes.requires_grad:
            return passed, {}
        used = torch.bincount(nearest, minlength=len(codes)) > 0
        # A code that nothing chose would never move again. It is drawn to its nearest latent.
        stranded = ~used[:, None] * (codes - z[likeness.argmax(0)].detach())
        return passed, {
            "codebook": F.mse_loss(chosen, z.detach()) + stranded.square().mean(),
            "commitment": F.mse_loss(z, chosen.detach()),
            "used": used.float().mean(),
        }


class VQAutoencoder(Baseline):
    def __init__(self, config: BaselineConfig) -> None:
        super().__init__(config)
        shape = VAEConfig(config.widths, config.blocks, config.groups)
        self.encoder = Encoder(shape, config.input_channels * self.area, CODE_WIDTH)
        self.codebook = Codebook(config.codes)
        self.decoder = Decoder(shape, CODE_WIDTH, 3 * self.area)
        same_for_each_pixel(self.decoder.conv_out, self.area)
        start_as_identity(self)
        # Left at random, these make all latents alike, and the first steps use only a few codes.
        for mix in (self.encoder.mix, self.decoder.mix):
            nn.init.dirac_(mix.weight)
        for conv in (self.encoder.conv_out, self.encoder.mix, self.decoder.mix):
            nn.init.zeros_(cast(Tensor, conv.bias))

    def translate(self, site: Tensor, plan: Tensor) -> tuple[Tensor, Batch]:
        codes, losses = self.codebook(self.encoder(self.joined(site, plan)))
        return self.unfold(self.decoder(codes)).float(), losses

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        return self.translate(site, plan)[0]


def quantisation_loss(losses: Batch) -> Tensor:
    return losses["codebook"] + COMMITMENT * losses["commitment"]


class VQVAETraining(Task):
    model: VQAutoencoder

    def forward(self, batch: Batch) -> Batch:
        image, losses = self.model.translate(batch["site"], batch["plan"])
        pixel = F.mse_loss(image, batch["post"])
        return {"loss": pixel + quantisation_loss(losses), "pixel": pixel} | losses


def adaptive_weight(reconstruction: Tensor, adversarial: Tensor, last: Tensor) -> Tensor:
    """The factor that makes both losses pull equally hard on the decoder's `last` weight."""
    first, second = (
        torch.autograd.grad(1024 * loss, last, retain_graph=True)[0].norm()  # or fp16 underflows
        for loss in (reconstruction, adversarial)
    )
    return (first / (second + 1e-4)).clamp(max=1e4)


class VQGANTraining(Task):
    model: VQAutoencoder

    def __init__(self, model: Baseline) -> None:
        super().__init__(model)
        width = min(64, model.config.widths[0])
        self.discriminator = Discriminator(model.config.input_channels, width, scales=1)
        self.lpips = load_lpips()

    def forward(self, batch: Batch) -> Batch:
        """Both players in one loss: each term reaches only its own player's weights."""
        inputs, post = (batch["site"], batch["plan"]), batch["post"]
        image, losses = self.model.translate(*inputs)
        pixel = F.l1_loss(image, post)
        loss = pixel + quantisation_loss(losses)
        perceptual = critic = weight = idle(self.discriminator)
        if not self.training or int(batch["number"][0]) >= PLAIN_EXAMPLES:
            perceptual = self.lpips(image, post).mean()
            fooled = fooling_loss(without_learning(self.discriminator, image, *inputs))
            if self.training:
                weight = adaptive_weight(
                    pixel + perceptual, fooled, self.model.decoder.conv_out.weight
                )
            critic = hinge_loss(*(self.discriminator(x, *inputs) for x in (post, image.detach())))
            loss = loss + perceptual + ADVERSARIAL * weight * fooled
        logged = {"pixel": pixel, "perceptual": perceptual, "critic": critic, "weight": weight}
        return {"loss": loss + critic} | logged | losses
