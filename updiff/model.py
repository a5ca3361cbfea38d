"""UP-Diff: the parts put together, its loss, and the path from noise to one tile's image."""

import torch
from torch import Tensor, nn

from updiff import diffusion
from updiff.config import Config
from updiff.layers import repeat_to
from updiff.layout import LayoutEncoder
from updiff.samplers import Eps, Sampling
from updiff.text import LENGTH, PROMPTS
from updiff.unet import Condition, UNet
from updiff.vae import Autoencoder


class UPDiff(nn.Module):
    prompts: Tensor | None
    shared_hint = True  # both sides of guidance have the same hint

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.layout = LayoutEncoder(config)
        self.unet = UNet(config.unet, config.layout.widths[-1], config.layout.hint_widths[-1])
        self.add_autoencoder()
        width = config.unet.text_width
        self.register_buffer("prompts", torch.zeros(len(PROMPTS), LENGTH, width) if width else None)

    def add_autoencoder(self) -> None:
        self.vae = Autoencoder(self.config.vae)

    def condition(self, site: Tensor, plan: Tensor, dropped: Tensor, blank: Tensor) -> Condition:
        """`dropped` examples go without their layout, and `blank` ones without the prompt."""
        text = None if self.prompts is None else self.prompts[blank.long()]
        return self.unet.condition(self.layout(site, plan, dropped), text)

    def eps(self, z: Tensor, t: Tensor, condition: Condition) -> Tensor:
        """ε_θ(z_t, t, l, c)."""
        return self.unet(z, t, condition).float()

    def loss(
        self, z0: Tensor, t: Tensor, noise: Tensor, condition: Condition, weight: Tensor | float = 1
    ) -> Tensor:
        """Eq. 7."""
        z = diffusion.add_noise(z0, t, noise)
        return diffusion.noise_loss(self.eps(z, t, condition), noise, weight)

    def guided(self, site: Tensor, plan: Tensor, scale: float) -> Eps:
        """ε for a batch of tiles, pushed away from the negative side. Encodes the layout once."""
        sides = 1 if scale == 1 else 2
        negative = torch.arange(sides * len(site), device=site.device) >= len(site)
        both = len(negative)
        condition = self.condition(repeat_to(site, both), repeat_to(plan, both), negative, negative)
        if self.shared_hint:
            condition = condition._replace(hint=condition.hint[: len(site)])

        def eps(z: Tensor, t: int) -> Tensor:
            out = self.eps(z, torch.full([1], t, device=z.device), condition).chunk(sides)
            return torch.lerp(out[-1], out[0], scale)

        return eps

    def decode(self, z: Tensor, site: Tensor, plan: Tensor) -> Tensor:
        """The image of a clean latent. The paper's decoder needs nothing but the latent."""
        return self.vae.decode(z.to(site.dtype))

    def generate(self, site: Tensor, plan: Tensor, noise: Tensor, how: Sampling) -> Tensor:
        """Tiles after their plans are built: Eq. 8 from z_T = `noise` to z_0, then the decoder."""
        z0 = how.run(self.guided(site, plan, how.guidance), noise)
        return self.decode(z0, site, plan)


def is_trained(name: str, config: Config) -> bool:
    """Whether stage 2 changes this tensor. Without Stable Diffusion under it, a UNet learns all."""
    if name.startswith("unet.") and config.unet.text_width:
        return ".gated." in name or ".layout_proj." in name or name == "unet.conv_in.weight"
    return name.startswith(("unet.", "layout."))
