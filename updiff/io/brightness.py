"""Which stored values stand for black and white, in images of more than 8 bits."""

import numpy as np

BRIGHT = 99.5  # the percentile that stands for white; past it are glints and hot pixels
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and white. No gain changes the picture that they give."""
    values = values[np.isfinite(values)]
    sample = values[:: values.size // 2**20 | 1].astype(np.float64)
    if not sample.size:
        return 0, 255
    dark, bright = np.percentile(sample, (100 - BRIGHT, BRIGHT))
    for white in (255, 1, 255 * 257, 255 * 256):  # an 8-bit picture in a deeper type is left as is
        levels = sample * (255 / white)
        whole = (abs(levels - levels.round()) < 1e-3).mean() > 0.99
        if whole and dark >= 0 and white / 255 < bright <= white:
            return 0, white
    return (dark, bright) if bright > dark else (dark - 1, dark + 1)


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (np.nan_to_num(values.astype(np.float32)) - black) * (255 / (white - black))
    return scaled.clip(0, 255).round().astype(np.uint8)
