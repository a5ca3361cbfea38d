"""UP-Diff: the parts put together, its loss, and the path from noise to an image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff import diffusion
from updiff.config import LATENT_STRIDE, Config
from updiff.decoder import LightDecoder
from updiff.layers import repeat_to
from updiff.layout import LayoutEncoder
from updiff.samplers import Eps, Sampling
from updiff.text import LENGTH, PROMPTS
from updiff.tiles import blend, cover, cut
from updiff.unet import Condition, UNet
from updiff.vae import Autoencoder

BATCH_PIXELS = 512 * 512 * 2  # tiles are denoised together up to about this area
DECODED_TILE = 64  # latent cells


class UPDiff(nn.Module):
    prompts: Tensor | None

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.layout = LayoutEncoder(config.layout, config.tile)
        self.unet = UNet(config.unet, config.layout.widths[-1], config.layout.hint_widths[-1])
        if config.decoder_widths:
            self.decoder = LightDecoder(config.decoder_widths)
        else:
            self.vae = Autoencoder(config.vae)
        width = config.unet.text_width
        self.register_buffer("prompts", torch.zeros(len(PROMPTS), LENGTH, width) if width else None)

    def condition(self, pre: Tensor, change: Tensor, dropped: Tensor, blank: Tensor) -> Condition:
        """`dropped` examples go without their layout, and `blank` ones without the prompt."""
        if self.config.negative == "plan":
            change = torch.where(dropped.view(-1, 1, 1, 1), -1, change)
            dropped = torch.zeros_like(dropped)
        text = None if self.prompts is None else self.prompts[blank.long()]
        return self.unet.condition(self.layout(pre, change, dropped), text)

    def eps(self, z: Tensor, t: Tensor, condition: Condition) -> Tensor:
        """ε_θ(z_t, t, l, c)."""
        output = self.unet(z, t, condition).float()
        if self.config.prediction == "v":
            return diffusion.eps_from_v(output, repeat_to(z, len(output)), t)
        return output

    def loss(
        self, z0: Tensor, t: Tensor, noise: Tensor, condition: Condition, weight: Tensor | float = 1
    ) -> Tensor:
        """Eq. 7. An error in v is the error in ε over √ᾱ."""
        if self.config.prediction == "v":
            weight = weight / diffusion.signal_and_noise(t)[0] ** 2
        z = diffusion.add_noise(z0, t, noise)
        return diffusion.noise_loss(self.eps(z, t, condition), noise, weight)

    def guided(self, pre: Tensor, change: Tensor, scale: float) -> Eps:
        """ε for a batch of tiles, pushed away from the negative side. Encodes the layout once."""
        sides = 1 if scale == 1 else 2
        negative = torch.arange(sides * len(pre), device=pre.device) >= len(pre)
        both = len(negative)
        condition = self.condition(
            repeat_to(pre, both), repeat_to(change, both), negative, negative
        )
        if self.config.negative == "layout":  # one hint serves both sides
            condition = condition._replace(hint=condition.hint[: len(pre)])

        def eps(z: Tensor, t: int) -> Tensor:
            out = self.eps(z, torch.tensor([t], device=z.device), condition).chunk(sides)
            return torch.lerp(out[-1], out[0], scale)

        return eps

    def denoise(
        self, pre: Tensor, change: Tensor, z: Tensor, wanted: Tensor, how: Sampling
    ) -> Tensor:
        """z_0 from z_T. At each step, the ε of overlapping tiles is blended into one."""
        tile = self.config.tile // LATENT_STRIDE
        boxes = cover(wanted, tile, overlap=tile // 4)
        size = max(1, BATCH_PIXELS // self.config.tile**2)
        batches = [boxes[start : start + size] for start in range(0, len(boxes), size)]
        predictors = [
            self.guided(
                cut(pre, batch, LATENT_STRIDE), cut(change, batch, LATENT_STRIDE), how.guidance
            )
            for batch in batches
        ]

        def eps(z: Tensor, t: int) -> Tensor:
            parts = (f(cut(z, batch), t) for f, batch in zip(predictors, batches, strict=True))
            return blend((tile for part in parts for tile in part), boxes, like=z)

        return how.run(eps, z)

    def decode(self, z: Tensor, pre: Tensor, change: Tensor) -> Tensor:
        z = z.to(pre.dtype)
        return self.decoder(z, pre, change) if self.config.decoder_widths else self.vae.decode(z)

    def generate(
        self, pre: Tensor, change: Tensor, noise: Tensor, zone: Tensor, how: Sampling
    ) -> Tensor:
        """One site after its change, at least a tile in size. Only where `zone` > 0 is it made."""
        cells = F.max_pool2d(zone, LATENT_STRIDE)
        wanted = F.max_pool2d(cells, 5, stride=1, padding=2)[0, 0] > 0  # decoders look sideways
        z = self.denoise(pre, change, noise, wanted, how)
        z = torch.where(wanted, z, 0)  # what no tile has denoised must not reach the decoder
        boxes = cover(cells[0, 0] > 0, DECODED_TILE, overlap=DECODED_TILE // 8)
        parts = (
            self.decode(cut(z, [b]), *(cut(x, [b], LATENT_STRIDE) for x in (pre, change)))
            for b in boxes
        )
        return blend(parts, boxes, like=pre, factor=LATENT_STRIDE)


def is_trained(name: str, config: Config) -> bool:
    """Whether stage 2 changes this tensor. Without Stable Diffusion under it, a UNet learns all."""
    if name.startswith("unet.") and config.unet.text_width:
        return ".gated." in name or ".layout_proj." in name or name == "unet.conv_in.weight"
    return name.startswith(("unet.", "layout."))
