"""z_T as a function of the seed and the place, so that it does not depend on what else is drawn."""

import numpy as np
import torch
from torch import Tensor

BLOCK = 64  # cells that one generator fills, on a side


def noise_field(seed: int, rows: range, columns: range, channels: int) -> Tensor:
    """The cells `rows` × `columns` of an endless field of standard normal noise."""

    def blocks(cells: range) -> range:
        return range(cells.start // BLOCK, (cells.stop - 1) // BLOCK + 1)

    def block(row: int, column: int) -> np.ndarray:
        rng = np.random.default_rng([seed, row, column])
        return rng.standard_normal((1, channels, BLOCK, BLOCK), np.float32)

    field = np.block([[block(row, column) for column in blocks(columns)] for row in blocks(rows)])
    top, left = rows.start % BLOCK, columns.start % BLOCK
    return torch.from_numpy(field[..., top : top + len(rows), left : left + len(columns)])
