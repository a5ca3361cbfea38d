"""The paper's two losses: fine-tune the autoencoder, then train the denoiser (Eq. 7)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.model import UPDiff, is_trained
from updiff.training.data import Batch
from updiff.training.task import Task
from updiff.vae import Autoencoder


class Reconstruction(Task):
    """Stage 1: the whole autoencoder, on the later images, with no KL term."""

    def __init__(self, vae: Autoencoder, lpips: nn.Module) -> None:
        super().__init__(nn.ModuleDict({"vae": vae.requires_grad_()}))
        self.lpips = lpips

    def reconstruct(self, batch: Batch) -> Tensor:
        vae = self.model.vae
        assert isinstance(vae, Autoencoder)
        return vae.decode(vae.encode(batch["post"], batch["posterior"]))

    def forward(self, batch: Batch) -> Batch:
        image = self.reconstruct(batch).float()
        mse, lpips = F.mse_loss(image, batch["post"]), self.lpips(image, batch["post"]).mean()
        return {"loss": mse + lpips, "mse": mse, "lpips": lpips}

    def preview(self, example: Batch) -> list[Tensor]:
        return [example["site"], example["plan"], self.reconstruct(example), example["post"]]


class Denoising(Task):
    """Stage 2: the layout encoder and what lets it into the UNet."""

    model: UPDiff

    def __init__(self, model: UPDiff) -> None:
        super().__init__(model)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(is_trained(name, model.config))

    def target(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """z_0, the latent of the later image, and the weight of each of its cells in the loss."""
        return self.model.vae.encode(batch["post"], batch["posterior"]), 1

    def forward(self, batch: Batch) -> Batch:
        (z0, weight), dropped = self.target(batch), batch["dropped"]
        blank = torch.zeros_like(dropped)
        condition = self.model.condition(batch["site"], batch["plan"], dropped, blank)
        return {"loss": self.model.loss(z0, batch["t"], batch["noise"], condition, weight)}  # Eq. 7
