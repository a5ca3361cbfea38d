"""For any footprints, saved in any documented way, the result is those footprints or a refusal."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.test_images import saved
from updiff import InputError
from updiff.io import drawings
from updiff.io.masks import read_mask
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import open_site


def numbered(rng, least=3):
    """Footprints 1, 2, 3… on 0. They may touch, and cover from one in 10,000 pixels to a third."""
    height, width = (24 * 14 ** rng.random(2)).astype(int)
    numbers = np.zeros((height, width), np.int32)
    for number in range(1, rng.integers(2, 12)):
        down, across = rng.integers(least, (least + 1 + height // 5, least + 1 + width // 5))
        top, left = rng.integers((height - down + 1, width - across + 1))
        if not ndimage.maximum_filter(numbers, 5)[top : top + down, left : left + across].any():
            numbers[top : top + down, left : left + across] = number
    return numbers


def painted(numbers, background, *colours):
    table = np.array([background, *(colours * numbers.max())], np.uint8)
    return Image.fromarray(table[numbers])


def outlined(numbers, background, fill, outline):
    sorts = (numbers > 0) * 1 + ndimage.binary_erosion(numbers > 0)
    return Image.fromarray(np.array([background, outline, fill], np.uint8)[sorts])


WHITE, CLEAR = (255, 255, 255), (0, 0, 0, 0)
WAYS = {
    "white on black": lambda n: painted(n, 0, 255),
    "black on white": lambda n: painted(n, 255, 0),
    "colours on black": lambda n: painted(n, (0, 0, 0), WHITE, (0, 0, 90), (255, 0, 0)),
    "colours on white": lambda n: painted(n, WHITE, (0, 0, 0), (255, 255, 200), (0, 0, 255)),
    "colours on a layer": lambda n: painted(n, CLEAR, (0, 0, 0, 255), (*WHITE, 255), (9, 0, 0, 40)),
    "numbered": lambda n: Image.fromarray(n.astype(np.uint8)),
    "numbered widely": lambda n: Image.fromarray((n**4).astype(np.uint16)),
    "heights on NaN": lambda n: Image.fromarray(np.where(n, n * 1.5, np.nan).astype(np.float32)),
    "translucent": lambda n: outlined(n, CLEAR, (255, 0, 0, 60), (255, 0, 0, 255)),
    "outlined on white": lambda n: outlined(n, WHITE, (255, 220, 220), (0, 0, 0)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_mark_is_read_or_the_file_is_refused(way, monkeypatch):
    monkeypatch.setattr(drawings, "BLOCK", 200)
    rng, refusals = np.random.default_rng(0), 0
    for _ in range(30):
        numbers = numbered(rng)
        image = WAYS[way](numbers)
        try:
            assert np.array_equal(read_mask(saved(image, "tiff")), numbers > 0)
        except InputError as error:
            assert "--background" in str(error)
            refusals += 1
    assert refusals <= 4


@pytest.mark.parametrize("way", ["white on black", "black on white", "colours on black"])
@pytest.mark.parametrize("loss", ["jpeg", "resampled"])
def test_soft_edges_move_no_mark_by_more_than_a_pixel(way, loss):
    rng, refusals = np.random.default_rng(1), 0
    for _ in range(12):
        numbers = numbered(rng, least=10)
        image, plan = WAYS[way](numbers), numbers > 0
        if loss == "resampled":
            image = image.resize(np.multiply(image.size, 3).tolist()).resize(image.size, 1)
        try:
            found = read_mask(saved(image, "jpeg" if loss == "jpeg" else "png"))
        except InputError:
            refusals += 1
            continue
        assert found[ndimage.minimum_filter(plan, 3)].all()
        assert not found[~ndimage.maximum_filter(plan, 3)].any()
    assert refusals <= (8 if "colours" in way else 3)


def test_numbers_that_share_a_wall_are_all_read():
    terrace = np.zeros((60, 90), np.uint8)
    terrace[20:40, 10:70] = np.repeat([1, 250, 2, 3, 120, 4], 10)
    assert np.array_equal(read_mask(Image.fromarray(terrace)), terrace > 0)


def test_a_mostly_white_limit_or_a_framed_drawing_needs_the_option():
    sheet, site = np.full((60, 90), 255, np.uint8), open_site(Image.new("RGB", (90, 60)))
    sheet[20:30, 20:40] = 0
    image = Image.fromarray(sheet)
    with pytest.raises(InputError, match="--background"):
        open_plan(PlanSources(image, protect=image), site)
    plan = open_plan(PlanSources(image, protect=image, background="black"), site)(site.whole)
    assert np.array_equal(plan.masks["protect"], sheet > 0)
    with pytest.raises(InputError, match="--background"):
        read_mask(Image.fromarray(np.pad(sheet, 1)))
