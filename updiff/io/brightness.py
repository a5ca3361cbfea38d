"""Which stored values stand for black and white, in images of more than 8 bits."""

import numpy as np

BRIGHT = 99.5  # the percentile that stands for white; past it are glints and hot pixels
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and white: the type's own, or a sensor's usual spread."""
    dark, bright = np.percentile(values, (100 - BRIGHT, BRIGHT))
    if values.dtype.kind == "f" and dark > -0.1 and bright <= 2:  # reflectance may pass 1
        return 0, 1
    if dark >= 0 and bright <= 255:
        return 0, 255
    if dark >= 0 and bright <= 65535 and (bright >= 2**14 or not (values % 257).any()):
        return 0, 65535
    return dark, max(bright, dark + 1)


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (np.nan_to_num(values.astype(np.float32)) - black) * (255 / (white - black))
    return scaled.clip(0, 255).round().astype(np.uint8)
