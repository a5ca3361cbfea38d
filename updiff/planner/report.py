"""Running every trial on a split, and setting the results out."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from updiff.common.devices import autocast
from updiff.common.files import write_text
from updiff.common.pixels import pad, to_pixels, to_tensor
from updiff.config import LATENT_CHANNELS, LATENT_STRIDE, PAPER, SD_VAE
from updiff.evaluation import metrics
from updiff.evaluation.report import check_out, table
from updiff.inference import kernels, tiles
from updiff.inference.cover import CLASSES, read_cover
from updiff.inference.predictor import Predictor
from updiff.io import datasets, images, sheets, weights
from updiff.io.models import BUNDLED
from updiff.planner.photos import scene_photos
from updiff.planner.trials import Trials, spread
from updiff.vae import Autoencoder
from weights_convert.convert import read_vae

SHOWS = {"street": 0.15, "trees": 0.5, "open": 0.95}  # the share that makes a crop one of its kind
CROPS = 12  # of one kind from a photograph, at most


def reconstruction(device: torch.device, dtype: torch.dtype) -> Callable[[np.ndarray], np.ndarray]:
    """A photograph's way through Stable Diffusion's autoencoder: the yardstick of realism.

    It goes in pieces of the size that the autoencoder is made for. Crop by crop it does worse,
    which would flatter the model.
    """
    vae = weights.fill(weights.skeleton(Autoencoder, PAPER.vae), read_vae(SD_VAE, PAPER.vae), "")
    vae = kernels.for_inference(vae, device, dtype)

    def reconstruct(photo: np.ndarray) -> np.ndarray:
        image = to_tensor(pad(photo, [n + -n % LATENT_STRIDE for n in photo.shape[:2]]))
        image = image.to(device, dtype)
        boxes = tiles.cover(torch.ones_like(image[0, 0]), PAPER.tile, overlap=0)
        means = (vae.encoder(tiles.cut(image, [box]))[:, :LATENT_CHANNELS] for box in boxes)
        result = to_pixels(tiles.blend(map(vae.decoder, means), boxes, like=image))
        return result[: photo.shape[0], : photo.shape[1]]

    return reconstruct


@torch.inference_mode()
def evaluate_plans(
    predictor: Predictor, root: Path, split: str, out: Path, pixel_size: float | None
) -> str:
    """Write `plans.md`, `plans.json` and each trial's sheet into `out`, and return the tables."""
    scenes = datasets.find_scenes(root, split)
    metres = datasets.pixel_size(scenes, pixel_size) or datasets.PUBLISHED
    datasets.check_scale(scenes, metres, predictor.config, "this model")
    check_out(out, root, split, [])
    device, net = predictor.device, read_cover(BUNDLED / "model").to(predictor.device)
    trials = Trials(predictor, net)
    dino, through_vae = cache(metrics.DinoFeatures), cache(reconstruction)
    features: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

    def crops(pixels: np.ndarray, mask: np.ndarray, share: float, most: int) -> Tensor:
        found = metrics.changed_crops(to_tensor(pixels), to_tensor(mask) > 0, share)
        return found[spread([*range(len(found))], most)].to(device)

    def add(row: str, cut: Callable, **sides: np.ndarray) -> None:
        for side, pixels in sides.items():
            if len(batch := cut(pixels)):
                with autocast(device, predictor.dtype):
                    features[row][side].append(dino().to(device)(batch))

    for scene in tqdm(scenes, "trials", unit="scene", delay=1):
        before, after = scene_photos([scene], net)
        trials.neighbours(after)
        if not predictor.config.inpaints:  # it knows only buildings
            continue
        changed = partial(crops, mask=scene.read()[2], share=metrics.MIN_CHANGED, most=64)
        fixed = {"real": after.pixels, "vae": through_vae(device, predictor.dtype)(after.pixels)}
        add("whole plans", changed, model=trials.whole_plan(before, after), **fixed)
        rebuilt = trials.rebuilt(after)
        for kind, share in SHOWS.items():
            mask = after.cover == CLASSES.index(kind)
            add(kind, partial(crops, mask=mask, share=share, most=CROPS), model=rebuilt, **fixed)
        for trial in (trials.on_open_land, trials.clearing, trials.roof_colours):
            trial(after)
    return write(trials, features, out)


def write(trials: Trials, features: dict[str, dict[str, list[Tensor]]], out: Path) -> str:
    joined = {name: np.concatenate(parts) for name, parts in sorted(trials.shares.items())}
    found = {name: [100 * hits.mean(), hits.size] for name, hits in joined.items() if hits.size}
    if errors := trials.colour_errors:
        found["roof colour, mean error in levels"] = [np.mean(errors), len(errors)]
        found["roof colour, worst error in levels"] = [np.max(errors), len(errors)]
    gaps = {}
    for row, sides in features.items():
        real, *others = (torch.cat(sides[side]) for side in ("real", "model", "vae"))
        if len(real) > 1:
            gaps[row] = [*(metrics.kernel_distance(other, real) for other in others), len(real)]
    for name, pairs in trials.pictures.items():
        shown = [picture for pair in spread(pairs, 12) for picture in pair]
        rows = [shown[start : start + 6] for start in range(0, len(shown), 6)]
        rows[-1] += [np.full_like(shown[0], 255)] * (6 - len(rows[-1]))
        page = sheets.sheet(rows, ["before", "after"] * 3, min(512, len(shown[0])))
        images.save(page, out / f"{name.replace(' ', '-')}.jpg")
    text = table(
        "Doing as the plan says; in %, but for colours",
        ["Score", "Of"],
        {name: [f"{value:.1f}", f"{count:,}"] for name, (value, count) in found.items()},
        first="Trial",
    )
    if shown_gaps := {row: [f"{value:.0f}" for value in values] for row, values in gaps.items()}:
        header = ["Model", "Autoencoder", "Crops"]
        text += table("\nRealism gap; lower is better", header, shown_gaps, first="Crops of")
    write_text(out / "plans.md", text)
    write_text(out / "plans.json", json.dumps({"trials": found, "realism_gap": gaps}, indent=2))
    return text
