"""Which way round a mask is: whether its background is transparent, black or white."""

import numpy as np

from updiff.errors import InputError
from updiff.io.brightness import LUMA
from updiff.io.drawings import WHITE, Drawing

BACKGROUNDS = ("transparent", "black", "white")
CLEAR, BLACK, PAPER, OTHER = range(4)
NOISE = 12  # of 255: how far lossy compression moves a plain background


class EitherWayRound(InputError):
    pass


def not_a_mask(name: str, cause: str) -> InputError:
    return InputError(
        f"{name}: not a change map, which has flat marks on black, on white or on a transparent "
        f"layer; {cause}"
    )


def contrast(values: np.ndarray, background: str, lossy: bool) -> np.ndarray:
    """How far each pixel is from black or from white."""
    if background == "white":
        values = WHITE.get(values.dtype.name, 255) - values
    if not lossy:
        return (values if values.dtype.kind == "u" else abs(np.nan_to_num(values))).max(axis=0)
    luma = np.tensordot(LUMA, values, 1) if len(values) == 3 else values[0]  # JPEG blurs colour
    return np.where((luma > NOISE) | (values.max(axis=0) > 4 * NOISE), luma, 0)


def survey(drawing: Drawing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels of each sort in all, those on the border, and how often two sorts are neighbours."""
    area, border, meetings = np.zeros(4), np.zeros(4), np.zeros(16)
    for box in drawing.blocks():
        values, alpha = drawing.read(box)
        sorts = np.full(alpha.shape, OTHER, np.uint8)
        if values.dtype.name in WHITE:
            sorts[contrast(values, "white", drawing.lossy) == 0] = PAPER
        sorts[contrast(values, "black", drawing.lossy) == 0] = BLACK
        sorts[alpha == 0] = CLEAR
        area += [np.count_nonzero(sorts == sort) for sort in range(4)]
        for lines, span, side in zip((sorts, sorts.T), box, drawing.shape, strict=True):
            for end in [0] * (span.start == 0) + [-1] * (span.stop == side):
                border += np.bincount(lines[end], minlength=4)
            differ = lines[1:] != lines[:-1]
            meetings += np.bincount(4 * lines[1:][differ] + lines[:-1][differ], minlength=16)
    return area, border, meetings.reshape(4, 4) + meetings.reshape(4, 4).T


def find_background(drawing: Drawing, sparse: bool) -> str:
    """`sparse` marks, such as buildings, cannot cover nearly all of a site and of its border."""
    area, border, meetings = survey(drawing)
    share, rim = area / max(area[1:].sum(), 1), (border + border[CLEAR]) / border.sum()
    doubt = EitherWayRound(
        f"{drawing.name}: could be read either way round; say which is not the plan with "
        f"--background {'transparent, ' if area[CLEAR] else ''}black or white"
    )
    if area[CLEAR]:
        # Transparency may be only a collar, round a sheet that the marks lie on.
        sheets = [
            sheet
            for sheet, marks in ((BLACK, [PAPER, OTHER]), (PAPER, [BLACK, OTHER]))
            if meetings[sheet, marks].sum() > meetings[CLEAR, marks].sum() + 4  # a stray pixel's
        ]
        mostly_clear = area[CLEAR] > area.sum() / 2
        if mostly_clear and any(share[sheet] > 0.5 for sheet in sheets):
            raise doubt
        if not mostly_clear and share[BLACK] == 1:  # one black plot, or an empty sheet
            raise doubt
        if mostly_clear or not sheets:
            return "transparent"
    framed = rim[BLACK] > 0.98  # as a drawing on white may be
    if rim[BLACK] > 0.5 and not (framed and share[PAPER] >= 0.5):
        return "black"
    if not area[PAPER] and share[BLACK] > 0.1 or share[OTHER] == 1:  # no white, so no paper
        return "black"
    if share[OTHER] > 0.5 and max(rim[BLACK], rim[PAPER]) <= 0.5:
        raise not_a_mask(drawing.name, "this has another background, as a photograph does")
    inked = sparse or area[OTHER] > 4 * area[BLACK]
    if inked and 2 / 3 < share[PAPER] < 1 and rim[PAPER] > 0.9:
        return "white"
    raise doubt
