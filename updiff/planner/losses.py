"""The losses of the planner preset's three stages, and of the land-cover network."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from updiff import diffusion
from updiff.config import LATENT_STRIDE
from updiff.inference.cover import CLASSES, CoverNet
from updiff.inference.inpainting import REGION, feathered
from updiff.planner.model import PlannerUPDiff
from updiff.planner.student import no_shifts, shifted
from updiff.samplers import Sampling
from updiff.small.critic import Critic, Features, perceptual_loss
from updiff.training.data import Batch
from updiff.training.losses import Denoising
from updiff.training.task import Task

LATENT_NOISE = 0.8  # at most; it keeps like latents for like images
ENCODED = 0.3  # of the latents that are decoded in stage 3, the share that are a photograph's
ADVERSARIAL = 0.4  # beside the perceptual loss's 1
PULL = 1.0  # of the critic on the student, beside the teacher's 1


def middle(x: Tensor) -> Tensor:
    """Two thirds of a tile's side. The decoder needs no more, and costs by the pixel."""
    rim = x.shape[-1] // 6
    return x[..., rim:-rim, rim:-rim].contiguous(memory_format=torch.channels_last)


def pixel_error(image: Tensor, real: Tensor) -> Tensor:
    """Aerial photographs are nearly grey, so their colour counts for more, or it would be lost."""
    error = image - real
    light = error.mean(dim=1, keepdim=True)
    return light.abs() + 3 * (error - light).abs()


def cell_weights(plan: Tensor) -> Tensor:
    """Outside its region an example only asks for a copy, which counts for less."""
    return 0.15 + (F.max_pool2d(plan[:, REGION, None], LATENT_STRIDE) > 0)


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
        return self.model.encoder(batch["post"]), cell_weights(batch["plan"])


class Balanced(torch.autograd.Function):
    """Two copies of a latent. The second's gradient is given `PULL` times the size of the first's,
    so a critic that grows surer of itself cannot drown the teacher."""

    @staticmethod
    def forward(ctx: object, z: Tensor) -> tuple[Tensor, Tensor]:
        return z.clone(), z.clone()

    @staticmethod
    def backward(ctx: object, *grads: Tensor) -> Tensor:
        first, second = (torch.linalg.vector_norm(g, dim=(1, 2, 3), keepdim=True) for g in grads)
        return grads[0] + PULL * first * (grads[1] / second.clamp(min=1e-20))


class Distilling(Inpainting):
    """Stage 3: a student learns in one step what the denoiser samples in many. With the decoder,
    it also learns to pass a critic, which puts back the detail that copying loses.

    The critic is kept with the model, because a fresh one undoes what the last has taught.
    """

    def __init__(self, model: PlannerUPDiff, judged: int) -> None:
        """A square of `judged` pixels of each tile is decoded, which is most of the work."""
        super().__init__(model)
        self.cells = min(judged, model.config.tile) // LATENT_STRIDE
        model.decoder.requires_grad_()
        model.roof.requires_grad_()
        model.shifts = no_shifts(model)
        model.critic = Critic(model.config.plan_channels, width=128)
        self.features = Features()

    def student(self, batch: Batch) -> Tensor:
        weights = shifted(dict(self.model.named_parameters()), dict(self.model.shifts))
        return functional_call(self.model, weights, (batch["site"], batch["plan"], batch["noise"]))

    def square(self, x: Tensor, batch: Batch) -> Tensor:
        cells = batch["noise"].shape[-1]
        stride, places = x.shape[-1] // cells, cells - self.cells + 1
        at = torch.arange(self.cells * stride, device=x.device)
        for dim, start in ((2, batch["t"][0] // places), (3, batch["t"][0])):
            x = x.index_select(dim, at + start % places * stride)
        return x.contiguous(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Batch:
        model, config = self.model, self.model.config
        site, plan, post, noise = (batch[key] for key in ("site", "plan", "post", "noise"))
        with torch.no_grad():
            how = Sampling(config.sampler, config.steps, config.guidance)
            taught = how.run(model.guided(site, plan, how.guidance), noise)
        copied, judged = Balanced.apply(self.student(batch))
        copy = (cell_weights(plan) * (copied - taught) ** 2).mean()

        # Some latents are the photograph's own, so that the decoder serves the denoiser's too.
        share = batch["t"].view(-1, 1, 1, 1) / (ENCODED * diffusion.T)
        known = share < 1
        z = torch.where(known, model.encoder(post) + LATENT_NOISE * share * noise, judged)
        z, site, plan, post = (self.square(x, batch) for x in (z, site, plan, post))
        colour = model.decode(z, site, plan)
        image = torch.lerp(post, colour, feathered(plan))
        fake, real = (self.features(x, batch["t"][0]) for x in (image, post))
        pixel = (known * pixel_error(F.avg_pool2d(colour, 4), F.avg_pool2d(post, 4))).mean()
        perceptual = perceptual_loss(fake, real, known)
        fooled, critic = cast(Critic, model.critic).losses(fake, real, plan)
        roof, asked = plan[:, REGION + 1 :].split(3, dim=1)
        usual = ((model.usual_roof() - roof).abs() * (asked > 0)).mean()
        loss = copy + 3 * pixel + perceptual + ADVERSARIAL * fooled + critic + usual
        measures = {"copy": copy, "pixel": pixel, "perceptual": perceptual, "critic": critic}
        return {"loss": loss} | measures

    def sample(self, example: Batch) -> Tensor:
        return self.model.decode(self.student(example), example["site"], example["plan"])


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
