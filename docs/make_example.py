"""Draw the bundled example: made-up pasture with scrub oaks, and a plan for two streets of houses,
a wood and a pond.

python docs/make_example.py && python sample.py --out docs/example.jpg
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, shift

SIZE = 512  # at 0.5 m a pixel
BUNDLED = Path(__file__).parent.parent / "updiff" / "bundled"
CENTRE = complex(-420, 330)  # both streets bend round it
STREETS = ((575, -0.42, 9), (765, -0.33, 9))  # a radius, the first house's angle, and the houses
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


def houses() -> Image.Image:
    """Of about 14 by 20 m, on both sides of each street."""
    image = Image.new("1", (SIZE, SIZE))
    for street, first, count in STREETS:
        for radius in (street - 47, street + 47):
            for index in range(count):
                outward = np.exp(1j * (first + index * 36 / (street - 20)))
                deep, wide = rng.uniform(17, 21), rng.uniform(12.5, 14)
                corners = [
                    complex(radius + a * deep, b * wide)
                    for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))
                ]
                points = [CENTRE + corner * outward for corner in corners]
                ImageDraw.Draw(image).polygon([(p.real, p.imag) for p in points], fill=1)
    return image


def streets() -> Image.Image:
    """The two, and the road that they leave, which follows the old track."""
    image, x = Image.new("1", (SIZE, SIZE)), np.arange(SIZE)
    lines = [x + 1j * (452 + 16 * np.sin(x / 90) - 0.06 * x)]
    for radius, first, _ in STREETS:
        bend = CENTRE + radius * np.exp(1j * np.linspace(first - 0.03, 0.3, 200))
        lines.append(bend[bend.imag < np.interp(bend.real, x, lines[0].imag)])
    for p in np.concatenate(lines):
        ImageDraw.Draw(image).ellipse((p.real - 12, p.imag - 12, p.real + 12, p.imag + 12), fill=1)
    return image


def patch(centre: complex, across: float, down: float) -> Image.Image:
    image, angle = Image.new("1", (SIZE, SIZE)), np.linspace(0, 2 * np.pi, 90)
    radius = 1 + 0.12 * np.sin(3 * angle + 1) + 0.08 * np.cos(2 * angle)
    points = centre + radius * (across * np.cos(angle) + 1j * down * np.sin(angle))
    ImageDraw.Draw(image).polygon([(p.real, p.imag) for p in points], fill=1)
    return image


if __name__ == "__main__":
    land().save(BUNDLED / "site.jpg", quality=92)
    houses().save(BUNDLED / "plan.png")
    streets().save(BUNDLED / "street.png")
    patch(300 + 481j, 120, 20).save(BUNDLED / "trees.png")
    patch(225 + 42j, 46, 24).save(BUNDLED / "water.png")
