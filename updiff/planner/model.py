"""The planner preset's model: the small one, with a wider plan and a latent space of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.common.residual import Residual, conv
from updiff.config import LATENT_CHANNELS, LATENT_STRIDE
from updiff.diffusion import signal_and_noise
from updiff.inference.cover import CoverNet
from updiff.inference.inpainting import without_drawing
from updiff.small.decoder import LightDecoder
from updiff.small.model import SmallUPDiff

QUARTER, EIGHTH = 64, 96  # the encoder's widths at those sizes
RIM = 2  # latent cells


class LightEncoder(nn.Sequential):
    """Cheap enough to encode fresh views at every step. Sampling does not use it."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(3, QUARTER, 8, stride=4, padding=2),
            *(Residual(QUARTER) for _ in range(2)),
            nn.Conv2d(QUARTER, EIGHTH, 4, stride=2, padding=1),
            *(Residual(EIGHTH) for _ in range(3)),
            conv(EIGHTH, LATENT_CHANNELS),
        )

    def forward(self, image: Tensor) -> Tensor:
        """The image is mirrored outwards first, so that a latent does not show its tile's edge."""
        z = super().forward(F.pad(image, (RIM * LATENT_STRIDE,) * 4, "reflect"))
        return z[..., RIM:-RIM, RIM:-RIM].float()


class PlannerUPDiff(SmallUPDiff):
    """It paints the region that its plan marks. `cover` finds what stands, to leave that out."""

    def add_autoencoder(self) -> None:
        self.encoder, self.decoder = LightEncoder(), LightDecoder(self.config)
        self.cover = CoverNet()

    def no_plan(self, plan: Tensor) -> Tensor:
        return without_drawing(plan)

    def decode(self, z: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        colour, _ = self.decoder.layer(z.to(site.dtype), site, plan)
        return colour  # the region says where it goes

    @torch.no_grad()
    def denoised(self, z: Tensor, t: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        """The best guess at z_0, which is softer than any real latent."""
        never = torch.zeros_like(t, dtype=torch.bool)
        signal, sigma = signal_and_noise(t)
        return (z - sigma * self.eps(z, t, self.condition(site, plan, never, never))) / signal
