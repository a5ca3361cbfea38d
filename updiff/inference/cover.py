"""The land-cover network: a small U-Net that gives each pixel one of five classes."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from updiff.common.pixels import pad, to_tensor
from updiff.common.residual import Residual, conv
from updiff.io import weights

CLASSES = ("open", "building", "street", "trees", "water")  # in the order of a label's values
OPEN, BUILDING, STREET, TREES, WATER = range(len(CLASSES))
PIXEL_SIZE = 0.5  # metres
WIDTHS = (40, 64, 80, 96)  # at a quarter of the image's size, an eighth, and so on
STRIDE = 32  # of the coarsest level


class CoverNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first = nn.Sequential(nn.Conv2d(3, WIDTHS[0], 8, stride=4, padding=2), Residual(WIDTHS[0]))
        self.down, self.up, self.merge = nn.ModuleList([first]), nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise(WIDTHS):
            halve = nn.Conv2d(fine, coarse, 2, stride=2)
            self.down.append(nn.Sequential(halve, Residual(coarse), Residual(coarse)))
            self.up.insert(0, nn.Conv2d(coarse, fine, 1))
            self.merge.insert(0, Residual(fine))
        self.out = conv(WIDTHS[0], 4 * len(CLASSES))

    def forward(self, image: Tensor) -> Tensor:
        """Logits at the image's size, whose sides are multiples of STRIDE."""
        x, skips = image, []
        for level in self.down:
            skips.append(x := level(x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(skip + F.interpolate(up(x), scale_factor=2))
        half = F.pixel_shuffle(self.out(F.silu(x)), 2)
        return F.interpolate(half.float(), scale_factor=2, mode="bilinear")

    @torch.no_grad()
    def label(self, photo: np.ndarray) -> np.ndarray:
        """The class of each pixel of a photograph of any size."""
        height, width = photo.shape[:2]
        image = to_tensor(pad(photo, [side + -side % STRIDE for side in (height, width)]))
        logits = self(image.to(self.out.weight))[0, :, :height, :width]
        return logits.max(dim=0).indices.byte().cpu().numpy()


def read_cover(folder: Path) -> CoverNet:
    """That of a planner model, or of a run of `--method cover`."""
    tensors = weights.under("cover.", weights.read(folder / "cover.safetensors"))
    return weights.fill(CoverNet(), tensors, folder).float()
