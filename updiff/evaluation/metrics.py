"""The measures: detection scores, LPIPS, FID and the realism gap."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from einops import rearrange
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn

from updiff.common.devices import autocast
from updiff.errors import InputError
from updiff.io import weights

DINO = "vit_small_patch14_dinov2.lvd142m"  # timm's copy of facebook/dinov2-small
CROP = 128
MIN_CHANGED = 0.1
KERNEL_ROWS = 256
FID_FEATURES = 2048
INCEPTION_SHA256 = "6726825d"  # how the standard weights' hash starts; their file is named for it


def confusion(found: Tensor, planned: Tensor) -> np.ndarray:
    """Pixel counts, indexed [planned, found]."""
    return torch.bincount((2 * planned + found).flatten(), minlength=4).view(2, 2).cpu().numpy()


def detection_scores(matrix: np.ndarray) -> dict[str, dict[str, float]]:
    """Percentages for the change class, and their means over both classes, as the paper gives."""
    hits, planned, found = np.diag(matrix), matrix.sum(axis=1), matrix.sum(axis=0)
    by_class = {
        "precision": hits / np.maximum(found, 1),
        "recall": hits / np.maximum(planned, 1),
        "f1": 2 * hits / np.maximum(planned + found, 1),
        "iou": hits / np.maximum(planned + found - hits, 1),
    }
    return {
        "change": {name: 100 * float(values[1]) for name, values in by_class.items()},
        "mean": {name: 100 * float(values.mean()) for name, values in by_class.items()},
    }


def lpips_from(metric: Any, real: Tensor, dtype: torch.dtype) -> Callable[[Tensor], float]:
    """`metric(image, real)` for many images, with the real one's features computed only once."""

    def features(image: Tensor) -> list[Tensor]:
        with autocast(image.device, dtype):
            levels = metric.net(metric.scaling_layer(image))
        return [x.div_(x.norm(dim=1, keepdim=True) + 1e-10) for x in map(Tensor.float, levels)]

    def distance(image: Tensor) -> float:
        if image is real:
            return 0.0
        # Each level's weighting is linear, so the mean over pixels can come first.
        pairs = zip(features(image), target, strict=True)
        gaps = (
            ours.sub_(theirs).square_().mean(dim=(2, 3), keepdim=True) for ours, theirs in pairs
        )
        return sum(float(weigh(gap)) for weigh, gap in zip(metric.lins, gaps, strict=True))

    target = features(real)
    return distance


def kernel_distance(a: Tensor, b: Tensor) -> float:
    """KID's unbiased estimate ×1000, with the kernel (x·y + 1)³ on unit vectors."""
    a, b = (F.normalize(x.cpu().double(), dim=1) for x in (a, b))

    def total(x: Tensor, y: Tensor) -> float:
        """A few rows at a time: the whole matrix for 16,000 crops would be 2 GiB."""
        return sum(float((rows @ y.T).add_(1).pow_(3).sum()) for rows in x.split(KERNEL_ROWS))

    def within(x: Tensor) -> float:
        diagonal = float(((x.square().sum(dim=1) + 1) ** 3).sum())
        return (total(x, x) - diagonal) / (len(x) * (len(x) - 1))

    return 1000 * (within(a) + within(b) - 2 * total(a, b) / (len(a) * len(b)))


def changed_crops(image: Tensor, planned: Tensor, share: float = MIN_CHANGED) -> Tensor:
    """The squares of a 128 px grid of which more than `share` is planned."""
    rows, columns = (side // CROP * CROP for side in image.shape[2:])
    crops, plans = (
        rearrange(x[0, :, :rows, :columns], "c (y h) (x w) -> (y x) c h w", h=CROP, w=CROP)
        for x in (image, planned)
    )
    return crops[plans.float().mean(dim=(1, 2, 3)) > share]


class DinoFeatures(nn.Module):
    """DINOv2's class feature of each crop, enlarged to 224 px."""

    def __init__(self) -> None:
        super().__init__()
        network = timm.create_model(DINO, img_size=224)
        network.load_state_dict(checkpoint_filter_fn(weights.imagenet(DINO), network))  # type: ignore[arg-type]
        self.network = network.eval()

    def forward(self, crops: Tensor) -> Tensor:
        mean, std = (
            crops.new_tensor(x).view(3, 1, 1) for x in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )
        return self.network((F.interpolate((crops + 1) / 2, 224, mode="bicubic") - mean) / std)


class Unavailable(Exception):
    """A measure cannot be taken here. The message says why."""


class InceptionFeatures(nn.Module):
    """FID's 2048 features, by torch-fidelity, from the standard weights and no others."""

    def __init__(self, file: Path | None) -> None:
        super().__init__()
        if file:
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            if not digest.startswith(INCEPTION_SHA256):
                raise InputError(f"{file}: not weights-inception-2015-12-05-{INCEPTION_SHA256}.pth")
        try:
            from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

            self.network = FeatureExtractorInceptionV3(
                "inception-v3-compat", ["2048"], file and str(file)
            ).eval()
        except ImportError as error:
            raise Unavailable('torch-fidelity is missing: pip install ".[fid]"') from error
        except OSError as error:
            reason = "the Inception weights cannot be downloaded: give their file as --inception"
            raise Unavailable(reason) from error

    def forward(self, image: Tensor) -> Tensor:
        return self.network(((image + 1) * 127.5).round().byte())[0]


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """torch-fidelity takes eigenvalues, not a matrix root, so this is finite on few images."""
    from torch_fidelity.metric_fid import fid_features_to_statistics, fid_statistics_to_metric

    statistics = (fid_features_to_statistics(x.cpu().double()) for x in (a, b))
    return fid_statistics_to_metric(*statistics, verbose=False)["frechet_inception_distance"]
