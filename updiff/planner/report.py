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
from updiff.common.pixels import to_tensor
from updiff.config import LATENT_CHANNELS, PAPER, SD_VAE
from updiff.evaluation import metrics
from updiff.evaluation.report import check_out, table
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


def reconstruction(device: torch.device) -> Callable[[Tensor], Tensor]:
    """A real image's way through Stable Diffusion's autoencoder: the yardstick of realism."""
    vae = weights.fill(weights.skeleton(Autoencoder, PAPER.vae), read_vae(SD_VAE, PAPER.vae), "")
    vae.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda image: vae.decoder(vae.encoder(image)[:, :LATENT_CHANNELS]).clamp(-1, 1)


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

    def add(row: str, cut: Callable, real: np.ndarray, made: np.ndarray) -> None:
        if len(photo := cut(real)):
            with autocast(device, predictor.dtype):
                sides = {
                    "real": photo,
                    "model": cut(made),
                    "autoencoder": through_vae(device)(photo),
                }
                for side, batch in sides.items():
                    features[row][side].append(dino().to(device)(batch.float()))

    for scene in tqdm(scenes, "trials", unit="scene", delay=1):
        before, after = scene_photos([scene], net)
        trials.neighbours(after)
        if not predictor.config.inpaints:  # it knows only buildings
            continue
        changed = partial(crops, mask=scene.read()[2], share=metrics.MIN_CHANGED, most=64)
        add("whole plans", changed, after.pixels, trials.whole_plan(before, after))
        rebuilt = trials.rebuilt(after)
        for kind, share in SHOWS.items():
            mask = after.cover == CLASSES.index(kind)
            add(kind, partial(crops, mask=mask, share=share, most=CROPS), after.pixels, rebuilt)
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
        real, *others = (torch.cat(side) for side in sides.values())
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
