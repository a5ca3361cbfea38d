"""The small preset's model: the paper's, with three changes that let it learn from scratch."""

import torch
from torch import Tensor

from updiff import diffusion
from updiff.layers import repeat_to, start_as_identity, zeroed
from updiff.model import UPDiff
from updiff.small.decoder import LightDecoder
from updiff.unet import Condition


class SmallUPDiff(UPDiff):
    """It predicts v, guides away from the site with no plan, and has a light decoder."""

    shared_hint = False  # the hint holds the plan

    def add_autoencoder(self) -> None:
        """Until its light decoder is trained, it decodes as the paper does."""
        if self.config.decoder_widths:
            self.decoder = LightDecoder(self.config)
        else:
            super().add_autoencoder()

    def first_weights(self) -> dict[str, Tensor]:
        """What its denoiser starts from, with no Stable Diffusion under it."""
        start_as_identity(self.unet)
        zeroed(self.unet.conv_out)
        return {k: v for k, v in self.state_dict().items() if k.startswith(("unet.", "layout."))}

    def no_plan(self, plan: Tensor) -> Tensor:
        return torch.full_like(plan, -1)

    def condition(self, site: Tensor, plan: Tensor, dropped: Tensor, blank: Tensor) -> Condition:
        """`dropped` examples keep their site, and go without their plan."""
        plan = torch.where(dropped.view(-1, 1, 1, 1), self.no_plan(plan), plan)
        return super().condition(site, plan, torch.zeros_like(dropped), blank)

    def eps(self, z: Tensor, t: Tensor, condition: Condition) -> Tensor:
        v = self.unet(z, t, condition).float()
        return diffusion.eps_from_v(v, repeat_to(z, len(v)), t)

    def loss(
        self, z0: Tensor, t: Tensor, noise: Tensor, condition: Condition, weight: Tensor | float = 1
    ) -> Tensor:
        """Eq. 7 on v. An error in v is the error in ε over √ᾱ."""
        signal, _ = diffusion.signal_and_noise(t)
        return super().loss(z0, t, noise, condition, weight / signal**2)

    def decode(self, z: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        if not self.config.decoder_widths:
            return super().decode(z, site, plan)
        return self.decoder(z.to(site.dtype), site, plan)
