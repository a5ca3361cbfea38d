"""LPIPS and its VGG trunk, with ImageNet weights from the Hub."""

import warnings
from pathlib import Path

import lpips
import torch
from torch import nn

from updiff.errors import InputError
from updiff.io import weights

VGG = "vgg16.tv_in1k"


def load_lpips(net: str = "vgg", pretrained: bool = True) -> nn.Module:
    """A frozen distance between two batches in [-1, 1]. AlexNet's trunk is torchvision's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # lpips calls torchvision by its older names
        try:
            metric = lpips.LPIPS(pretrained=False, net=net, pnet_rand=net == "vgg", verbose=False)
        except OSError as error:
            raise InputError(
                f"cannot download torchvision's AlexNet ({error}); put its file in "
                "TORCH_HOME/hub/checkpoints, or use --lpips vgg"
            ) from error
    # lpips cannot load its own weights: torch reads so old a format only on trust. The file is
    # part of the installed package, so it is trusted as its code is.
    file = Path(lpips.__file__).parent / "weights" / "v0.1" / f"{net}.pth"
    metric.load_state_dict(torch.load(file, "cpu", weights_only=False), strict=False)
    if net == "vgg" and pretrained:
        trunk = weights.under("features.", weights.imagenet(VGG))
        # lpips keeps each layer's number, under the name of a slice.
        metric.net.load_state_dict({k: trunk[k.split(".", 1)[1]] for k in metric.net.state_dict()})
    metric.train = lambda mode=True: metric  # its dropout stays off inside a task that is training
    return metric.requires_grad_(False)
