"""Draw the bundled example: made-up pasture with scrub oaks, and a plan for two streets.

python docs/make_example.py && python sample.py --out docs/example.jpg
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, shift

SIZE = 512  # at 0.5 m a pixel
BUNDLED = Path(__file__).parent.parent / "updiff" / "bundled"
rng = np.random.default_rng(4)


def noise(*scales: float) -> np.ndarray:
    layers = [gaussian_filter(rng.normal(size=(SIZE, SIZE)), scale) for scale in scales]
    return sum(layer / layer.std() for layer in layers) / len(layers) ** 0.5


def over(image: np.ndarray, colour: object, amount: np.ndarray) -> np.ndarray:
    return image + amount.clip(0, 1)[..., None] * (np.asarray(colour) - image)


def land() -> Image.Image:
    y, x = np.mgrid[:SIZE, :SIZE]
    image = over(
        np.full((SIZE, SIZE, 3), (104.0, 96, 74)), (76, 84, 58), 0.5 + noise(40, 12, 4) / 3
    )
    image = over(image, (142, 130, 108), (noise(18, 5, 1.5) - 1.3) / 2)
    track = abs(y - 452 - 16 * np.sin(x / 90) + 0.06 * x)
    image = over(image, (166, 156, 136), (1.8 - abs(track - 2)) * (0.45 + noise(6, 1) / 8))
    image *= 1 + 0.06 * noise(0.5, 0.8, 2)[..., None]
    woods = 0.9 * noise(45) + abs(x - 250) / 190 - 1.7
    trees = (3 * (woods.clip(-2.1, 0.5) + noise(3.5, 2.5, 3, 1))).clip(0, 1) * (track > 9)
    image = over(image, (22, 27, 24), 0.85 * shift(trees, (-3, -2)))
    crowns = gaussian_filter(trees, 1.5) + 0.25 * noise(1.2, 0.7)
    light = 1 + 0.9 * (crowns - shift(crowns, (-1, -1), mode="nearest"))
    image = over(image, light[..., None] * (54, 66, 44), trees)
    return Image.fromarray(gaussian_filter(image, (0.45, 0.45, 0)).clip(0, 255).astype(np.uint8))


def plan() -> Image.Image:
    """Houses of about 14 by 20 m, on both sides of two streets that bend round one centre."""
    image = Image.new("1", (SIZE, SIZE))
    centre = complex(-420, 330)
    for street, first, count in ((575, -0.42, 9), (765, -0.33, 10)):
        for radius in (street - 47, street + 47):
            for index in range(count):
                outward = np.exp(1j * (first + index * 36 / (street - 20)))
                deep, wide = rng.uniform(17, 21), rng.uniform(12.5, 14)
                corners = [
                    complex(radius + a * deep, b * wide)
                    for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))
                ]
                points = [centre + corner * outward for corner in corners]
                ImageDraw.Draw(image).polygon([(p.real, p.imag) for p in points], fill=1)
    return image


if __name__ == "__main__":
    land().save(BUNDLED / "site.jpg", quality=92)
    plan().save(BUNDLED / "plan.png")
