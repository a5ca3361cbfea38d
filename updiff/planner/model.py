"""The planner preset's model: the small one, with a wider plan and a latent space of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.common.residual import Residual, conv
from updiff.config import KINDS, LATENT_CHANNELS, LATENT_STRIDE
from updiff.diffusion import T
from updiff.inference.cover import CoverNet
from updiff.inference.inpainting import without_drawing
from updiff.samplers import Eps, clean
from updiff.small.decoder import LightDecoder
from updiff.small.model import SmallUPDiff

QUARTER, EIGHTH = 64, 96  # the encoder's widths at those sizes
RIM = 2  # latent cells
ROOF_GAIN = 10  # so that a hundred steps take the usual roof to another town's
LANDSCAPE = slice(KINDS.index("street"), KINDS.index("trees") + 1)  # with water between them
FIRMER = 4  # times the guidance that is over 1, on those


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

    shifts: nn.ParameterDict  # of its student's weights, while that is trained

    def add_autoencoder(self) -> None:
        self.encoder, self.decoder = LightEncoder(), LightDecoder(self.config)
        self.cover, self.roof = CoverNet(), nn.Parameter(torch.zeros(3))

    def usual_roof(self) -> Tensor:
        """The median colour of the roofs that it has learnt from, as an image of one pixel."""
        return ROOF_GAIN * self.roof.view(1, 3, 1, 1).float()

    def no_plan(self, plan: Tensor) -> Tensor:
        return without_drawing(plan)

    def guided(self, site: Tensor, plan: Tensor, scale: float) -> Eps:
        """Harder on streets, water and trees, which need it. Houses look worse for it."""
        if scale <= 1:
            return super().guided(site, plan, scale)
        landscape = F.avg_pool2d(plan[:, LANDSCAPE].amax(1, keepdim=True).float(), LATENT_STRIDE)
        scales = scale + (scale - 1) * (FIRMER - 1) * (landscape + 1) / 2
        negative = torch.arange(2 * len(site), device=site.device) >= len(site)
        condition = self.condition(torch.cat([site] * 2), torch.cat([plan] * 2), negative, negative)

        def eps(z: Tensor, t: int) -> Tensor:
            planned, blank = self.eps(z, torch.full([1], t, device=z.device), condition).chunk(2)
            return torch.lerp(blank, planned, scales)

        return eps

    def decode(self, z: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        colour, _ = self.decoder.layer(z.to(site.dtype), site, plan)
        return colour  # the region says where it goes

    def forward(self, site: Tensor, plan: Tensor, noise: Tensor) -> Tensor:
        """z_0 by one unguided step from z_T = `noise`: what a student learns."""
        return clean(noise, self.guided(site, plan, 1)(noise, T - 1), T - 1)
