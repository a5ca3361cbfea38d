"""Taking every measure of each scene in turn, so that no split is ever held in memory."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from updiff.common.devices import autocast, forbid_tf32
from updiff.common.pixels import as_trained, to_tensor
from updiff.errors import InputError
from updiff.evaluation import metrics
from updiff.evaluation.dminet import read_judge
from updiff.evaluation.perceptual import VGG, load_lpips
from updiff.inference import winograd
from updiff.io import datasets, models
from updiff.io.photos import read_photo

REAL, UNTOUCHED = "real", "untouched"


@dataclass
class Tally:
    """What is kept of one method's images."""

    matrix: np.ndarray = field(default_factory=lambda: np.zeros((2, 2), np.int64))
    lpips: list[float] = field(default_factory=list)
    features: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))


class Scorer:
    def __init__(
        self,
        judge: Path | None,
        lpips: str,
        inception: Path | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.device, self.dtype, self.lpips_net = device, dtype, lpips
        forbid_tf32()  # FID is in fp32 whatever `dtype` is
        self.judge_folder = judge or models.BUNDLED / "judge"
        self.judge, self.scale = read_judge(self.judge_folder)
        self.extractors: dict[str, nn.Module] = {}
        self.reasons: dict[str, str] = {}
        try:
            self.extractors["fid"] = metrics.InceptionFeatures(inception)
        except metrics.Unavailable as reason:
            self.reasons["fid"] = str(reason)
        self.extractors["realism_gap"] = metrics.DinoFeatures()
        self.lpips = load_lpips(lpips)
        for network in (self.judge, self.lpips, *self.extractors.values()):
            network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            winograd.speed_up(network)
        self.tallies: dict[str, Tally] = defaultdict(Tally)
        self.sizes: set[tuple[int, ...]] = set()
        self.shrunk = False

    def read(
        self, scene: datasets.Scene, paths: dict[str, Path]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The plan and every method's image, at the scale that the judge was trained at."""
        stored = scene.read()
        site, post, plan = (as_trained(pixels, self.scale) for pixels in stored)
        self.shrunk |= site is not stored[0]
        self.sizes.add(plan.shape)
        pictures = {}
        for name, path in paths.items():
            pictures[name] = read_photo(path)
            if (found := pictures[name].shape[:2]) != plan.shape:
                raise InputError(
                    f"{path} is {found[1]}×{found[0]} px, but this judge sees that scene at "
                    f"{plan.shape[1]}×{plan.shape[0]} px; give as --judge one trained with the "
                    "--preset that made the predictions"
                )
        return plan, pictures | {REAL: post, UNTOUCHED: site}

    @torch.inference_mode()
    def add(self, plan: np.ndarray, pictures: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Score one scene. Returns where the judge found change in each method's image."""
        tensors = {name: to_tensor(pixels).to(self.device) for name, pixels in pictures.items()}
        planned = to_tensor(plan).to(self.device) > 0
        distance = metrics.lpips_from(self.lpips, tensors[REAL], self.dtype)
        with autocast(self.device, self.dtype):
            detections = self.judge.detect(tensors[UNTOUCHED], torch.cat([*tensors.values()]))
        for (name, image), found in zip(tensors.items(), detections, strict=True):
            tally = self.tallies[name]
            tally.lpips.append(distance(image))
            with autocast(self.device, self.dtype):
                for crops in metrics.changed_crops(image, planned).split(16):
                    if len(crops):
                        tally.features["realism_gap"].append(self.extractors["realism_gap"](crops))
            if "fid" in self.extractors:
                tally.features["fid"].append(self.extractors["fid"](image))
            tally.matrix += metrics.confusion(found, planned)
        return dict(zip(tensors, detections[:, 0].cpu().numpy(), strict=True))

    @torch.inference_mode()
    def spread(self, pictures: list[np.ndarray]) -> float:
        """The mean LPIPS between any two of these."""
        first, *rest = (to_tensor(pixels).to(self.device) for pixels in pictures)
        distances: list[float] = []
        while rest:
            distances += map(metrics.lpips_from(self.lpips, first, self.dtype), rest)
            first, *rest = rest
        return float(np.mean(distances))

    def entry(self, name: str) -> dict[str, Any]:
        tally, entry = self.tallies[name], dict[str, Any]()
        entry["lpips"] = float(np.mean(tally.lpips))
        for key, distance, too_few in (
            ("fid", metrics.frechet_distance, "it takes at least two images"),
            ("realism_gap", metrics.kernel_distance, "fewer than two crops are a tenth changed"),
        ):
            ours, real = tally.features[key], self.tallies[REAL].features[key]
            if sum(map(len, ours)) < 2:
                entry |= {key: None, f"{key}_reason": self.reasons.get(key, too_few)}
            else:
                entry[key] = distance(torch.cat(ours), torch.cat(real))
        return entry | metrics.detection_scores(tally.matrix)

    def protocol(self) -> dict[str, Any]:
        weights = (self.judge_folder / "dminet.safetensors").read_bytes()
        bundled = self.judge_folder.is_relative_to(models.BUNDLED)
        return {
            "images": len(self.tallies[REAL].lpips),
            "size": [[width, height] for height, width in sorted(self.sizes)],
            "resizing": "scenes shrunk by nearest neighbour" if self.shrunk else "none",
            "precision": str(self.dtype).removeprefix("torch."),
            "networks": {
                "lpips": f"vgg (timm/{VGG})" if self.lpips_net == "vgg" else "alex (torchvision)",
                "fid": "inception-2015-12-05 (torch-fidelity)"
                if "fid" in self.extractors
                else None,
                "realism_gap": f"timm/{metrics.DINO}",
            },
            "realism_crops": sum(map(len, self.tallies[REAL].features["realism_gap"])),
            "judge": {
                "method": "dminet",
                "folder": "bundled" if bundled else str(self.judge_folder),
                "sha256": hashlib.sha256(weights).hexdigest(),
                "pixel_size": self.scale.pixel_size,
            },
        }
