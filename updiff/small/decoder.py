"""A light decoder for small models, at a thirtieth of the arithmetic of the autoencoder's own.

It sees the site and the plan at full size beside the latent. So roofs end where footprints end, and
where the latent agrees with the site, it passes the site's own pixels through.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.common.residual import Residual, conv
from updiff.config import LATENT_CHANNELS, Config
from updiff.layers import zeroed


class LightDecoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        eighth, quarter, half = config.decoder_widths
        self.site_half = nn.Conv2d(config.input_channels, half, 4, stride=2, padding=1)
        self.site_quarter = nn.Conv2d(half, quarter, 4, stride=2, padding=1)
        self.site_eighth = nn.Conv2d(quarter, eighth, 2, stride=2)
        self.latent = conv(LATENT_CHANNELS, eighth)
        self.eighth = self.level(eighth, 3, quarter)
        self.quarter = self.level(quarter, 3, half)
        self.half_size = self.level(half, 2, outputs=4)  # a colour and an opacity
        zeroed(self.half_size[-2])

    @staticmethod
    def level(width: int, blocks: int, outputs: int) -> nn.Sequential:
        residuals = (Residual(width) for _ in range(blocks))
        return nn.Sequential(*residuals, conv(width, 4 * outputs), nn.PixelShuffle(2))

    def layer(self, z: Tensor, site: Tensor, plan: Tensor) -> tuple[Tensor, Tensor]:
        """What to lay over the site: a colour for each pixel, and its opacity."""
        half = self.site_half(torch.cat([site, plan], dim=1))
        quarter = self.site_quarter(F.silu(half))
        x = self.eighth(self.latent(z) + self.site_eighth(F.silu(quarter)))
        x = self.half_size(self.quarter(x + quarter) + half).float()
        footprints = plan[:, :1]  # which are opaque
        return x[:, :3], torch.maximum(torch.sigmoid(x[:, 3:] + 1), footprints)

    def forward(self, z: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        return torch.lerp(site.float(), *self.layer(z, site, plan))
