"""Several pictures on one page, under titles."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps


def sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str], side: int) -> Image.Image:
    """A grid of pictures under column titles, each fitted into `side` pixels."""
    gap, header = 6, 28
    cells = [
        [ImageOps.contain(Image.fromarray(p).convert("RGB"), (side, side)) for p in row]
        for row in rows
    ]
    height = max(cell.height for row in cells for cell in row) + gap
    size = (len(titles) * (side + gap) + gap, header + len(rows) * height)
    page = Image.new("RGB", size, "white")
    for column, title in enumerate(titles):
        left = gap + column * (side + gap)
        ImageDraw.Draw(page).text((left, 5), title, "black", font_size=16)
        for index, row in enumerate(cells):
            page.paste(row[column], (left, header + index * height))
    return page


def gallery(pictures: dict[str, np.ndarray], columns: int, side: int) -> Image.Image:
    """Pictures of one size, each under its own title, `columns` to a row."""
    titles = list(pictures)
    groups = (titles[start : start + columns] for start in range(0, len(titles), columns))
    rows = [sheet([[pictures[title] for title in group]], group, side) for group in groups]
    page = Image.new("RGB", (rows[0].width, rows[0].height * len(rows)), "white")
    for index, row in enumerate(rows):
        page.paste(row, (0, index * row.height))
    return page
