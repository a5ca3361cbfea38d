"""The losses of the planner preset's three stages, and of the land-cover network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff import diffusion
from updiff.config import LATENT_STRIDE
from updiff.inference.cover import CLASSES, CoverNet
from updiff.inference.inpainting import REGION, feathered
from updiff.planner.model import PlannerUPDiff
from updiff.small.critic import Critic, Features, perceptual_loss
from updiff.training.data import Batch
from updiff.training.losses import Denoising
from updiff.training.task import Task

LATENT_NOISE = 0.8  # at most, in stage 1; it keeps like latents for like images
NOISIEST = 0.75  # the decoder learns from latents denoised from up to this share of T
ADVERSARIAL = 0.8  # beside the perceptual loss's 1


def middle(x: Tensor) -> Tensor:
    """Two thirds of a tile's side. The decoder needs no more, and costs by the pixel."""
    rim = x.shape[-1] // 6
    return x[..., rim:-rim, rim:-rim].contiguous(memory_format=torch.channels_last)


def pixel_error(image: Tensor, real: Tensor) -> Tensor:
    """Aerial photographs are nearly grey, so their colour counts for more, or it would be lost."""
    error = image - real
    light = error.mean(dim=1, keepdim=True)
    return light.abs() + 3 * (error - light).abs()


class Inpainting(Task):
    model: PlannerUPDiff
    columns = ("hidden site", "plan", "generated", "real")

    def preview(self, example: Batch) -> list[Tensor]:
        site, plan, image, post = super().preview(example)
        return [site, plan[:, :3], torch.lerp(post, image, feathered(plan)), post]


class Encoding(Task):
    """Stage 1: the encoder, beside a first decoder, from which stage 3 starts."""

    columns = ("hidden site", "latent", "decoded", "real")

    def __init__(self, model: PlannerUPDiff) -> None:
        super().__init__(nn.ModuleDict({"encoder": model.encoder.requires_grad_()}))
        self.encode, self.decoder = model.encoder.forward, model.decoder.requires_grad_()
        self.features = Features()

    def forward(self, batch: Batch) -> Batch:
        site, plan, post, noise = (middle(batch[k]) for k in ("site", "plan", "post", "noise"))
        z = self.encode(post)
        # The first channel is held to the brightness. It is smooth, so a site's layout is settled
        # early in sampling. The others are held to a mean of 0 and a spread of 1.
        light, rest = 4 * F.avg_pool2d(post, LATENT_STRIDE).mean(dim=1) + 1, z[:, 1:].movedim(1, 0)
        moments = rest.flatten(1).mean(1), rest.flatten(1).square().mean(1).sqrt() - 1
        form = F.mse_loss(z[:, 0], light) + 2 * torch.stack(moments).square().mean()
        z = z + LATENT_NOISE * (batch["t"] / diffusion.T).view(-1, 1, 1, 1) * noise
        image, _ = self.decoder.layer(z, site, plan)
        pixel = pixel_error(image, post).mean()
        perceptual = perceptual_loss(*(self.features(x, batch["t"][0]) for x in (image, post)))
        return {"loss": 4 * pixel + perceptual + form, "pixel": pixel, "perceptual": perceptual}

    def preview(self, example: Batch) -> list[Tensor]:
        site, z = example["site"], self.encode(example["post"])
        return [
            site,
            z[:, :3] / 2,
            self.decoder.layer(z, site, example["plan"])[0],
            example["post"],
        ]


class PlanDenoising(Inpainting, Denoising):
    """Stage 2: Eq. 7."""

    model: PlannerUPDiff

    def target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Outside its region an example only asks for a copy, which counts for less."""
        region = F.max_pool2d(batch["plan"][:, REGION, None], LATENT_STRIDE) > 0
        return self.model.encoder(batch["post"]), 0.15 + region


class Finishing(Inpainting):
    """Stage 3: the decoder, against a critic, on what the denoiser makes of noised latents.

    It learns to put back the detail that a sampled latent lacks, so few steps are enough.
    """

    def __init__(self, model: PlannerUPDiff) -> None:
        super().__init__(model)
        model.decoder.requires_grad_()
        model.roof.requires_grad_()
        self.features, self.critic = Features(), Critic(model.config.plan_channels, width=128)

    def forward(self, batch: Batch) -> Batch:
        model, t = self.model, (NOISIEST * batch["t"]).long()
        z = diffusion.add_noise(model.encoder(batch["post"]), t, batch["noise"])
        z = middle(model.denoised(z, t, batch["site"], batch["plan"]))
        site, plan, post = (middle(batch[key]) for key in ("site", "plan", "post"))
        colour = model.decode(z, site, plan)
        image = torch.lerp(post, colour, feathered(plan))
        fake, real = (self.features(x, batch["t"][0]) for x in (image, post))
        # The noisier the latent was, the less its image has to be this photograph.
        trust = diffusion.signal_and_noise(t)[0] ** 2
        pixel = (trust * pixel_error(F.avg_pool2d(colour, 4), F.avg_pool2d(post, 4))).mean()
        perceptual = perceptual_loss(fake, real, trust)
        fooled, critic = self.critic.losses(fake, real, plan)
        roof, asked = plan[:, REGION + 1 :].split(3, dim=1)
        usual = ((model.usual_roof() - roof).abs() * (asked > 0)).mean()
        loss = 3 * pixel + perceptual + ADVERSARIAL * fooled + critic + usual
        return {"loss": loss, "pixel": pixel, "perceptual": perceptual, "critic": critic}


class Labelling(Task):
    columns = ("photograph", "found", "label")

    def __init__(self) -> None:
        super().__init__(nn.ModuleDict({"cover": CoverNet()}))

    def logits(self, batch: Batch) -> Tensor:
        return self.model.get_submodule("cover")(batch["post"])

    def forward(self, batch: Batch) -> Batch:
        logits, truth = self.logits(batch), batch["cover"]
        right = (logits.argmax(dim=1) == truth).float().mean()
        return {"loss": F.cross_entropy(logits, truth, reduction="none").mean(), "right": right}

    def preview(self, example: Batch) -> list[Tensor]:
        labels = self.logits(example).argmax(dim=1), example["cover"]
        return [example["post"], *(2 * x[:, None] / (len(CLASSES) - 1) - 1 for x in labels)]
