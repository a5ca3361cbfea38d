"""How real a town looks when its houses and streets are rebuilt from its own land cover.

python -m benchmarks.town PHOTO... --models bundled runs/town [--sheet town.png]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import updiff
from updiff.common.devices import reuse_freed_memory
from updiff.common.pixels import to_tensor
from updiff.evaluation import metrics
from updiff.inference.cover import BUILDING, STREET, read_cover
from updiff.io import images, sheets
from updiff.io.models import BUNDLED
from updiff.io.site import open_site


@torch.inference_mode()
def compare(paths: list[Path], models: list[str], sheet: Path | None) -> None:
    photos = [site.photo(site.whole) for site in map(open_site, paths)]
    covers, dino = [*map(read_cover(BUNDLED / "model").label, photos)], metrics.DinoFeatures()

    def features(pictures: list[np.ndarray]) -> torch.Tensor:
        pairs = zip(pictures, covers, strict=True)
        crops = (
            metrics.changed_crops(to_tensor(x), to_tensor(c == BUILDING) > 0) for x, c in pairs
        )
        return torch.cat([dino(batch) for batch in crops if len(batch)])

    real, columns = features(photos), [photos]
    for name in models:
        model, made = updiff.load(None if name == "bundled" else name), []
        for seed, (photo, cover) in enumerate(zip(photos, covers, strict=True)):
            site, houses, streets = map(
                Image.fromarray, (photo, cover == BUILDING, cover == STREET)
            )
            made.append(np.asarray(model.predict(site, houses, street=streets, seed=seed)))
        columns.append(made)
        gap = metrics.kernel_distance(features(made), real)
        print(f"{name}: realism gap {gap:.0f}, on {len(real)} crops", flush=True)
    if sheet:
        images.save(sheets.sheet([*zip(*columns, strict=True)], ["real", *models], 768), sheet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+", help="at 0.5 m a pixel")
    parser.add_argument("--models", nargs="+", default=["bundled"])
    parser.add_argument("--sheet", type=Path)
    args = parser.parse_args()
    reuse_freed_memory()
    compare(args.photos, args.models, args.sheet)
