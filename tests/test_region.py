"""Which pixels a plan may change."""

import numpy as np
import pytest
from PIL import Image

from tests.standins import scene
from updiff import InputError
from updiff.common.plan import Plan
from updiff.inference.cover import BUILDING, STREET, WATER
from updiff.inference.region import KIND_REACH, free_land, grown


def box(top, bottom, left, right):
    mask = np.zeros((192, 192), bool)
    mask[top:bottom, left:right] = True
    return mask


HOUSE, NEIGHBOUR = box(80, 112, 80, 108), box(80, 112, 116, 144)
POOL, ROAD = box(60, 70, 84, 100), box(124, 140, 0, 192)
COVER = BUILDING * NEIGHBOUR + WATER * POOL + STREET * ROAD


@pytest.mark.parametrize("kind", KIND_REACH)
def test_on_open_land_a_kind_takes_its_reach(kind):
    free, reach = free_land(Plan({kind: HOUSE}), 0 * COVER), KIND_REACH[kind]
    assert free[96, 80 - reach + 4 : 108].all() and not free[96, : 80 - reach - 4].any()


def test_what_stands_is_not_free_nor_is_the_land_beyond_it():
    free = free_land(Plan.of_buildings(HOUSE), COVER)
    assert free[HOUSE].all() and free[112:123, 84:104].all()  # up to the kerb, for a drive
    assert not free[NEIGHBOUR | POOL | ROAD].any()
    assert not free[60:78, 122:144].any()  # the neighbour's garden
    assert not free[140:].any()  # across the road


def test_a_roof_that_the_plan_nearly_covers_goes_whole():
    free = free_land(Plan({"clear": box(82, 110, 118, 142)}), COVER)
    assert free[NEIGHBOUR].all()
    half = free_land(Plan({"clear": box(80, 112, 116, 130)}), COVER)
    assert not half[82:110, 132:144].any()


def test_a_new_street_opens_the_kerb_of_the_one_that_it_joins():
    free = free_land(Plan({"street": box(140, 192, 20, 38)}), COVER)
    assert free[137:140, 20:38].all() and not free[124:134].any()


def test_overlapping_kinds_are_settled_in_order():
    everywhere = box(0, 192, 0, 192)
    masks = {"clear": everywhere, "street": box(0, 96, 0, 192), "building": HOUSE}
    built = Plan(masks | {"protect": POOL, "boundary": box(0, 192, 0, 100)}).built
    assert (built["building"] == box(80, 112, 80, 100)).all()
    assert (built["street"] == box(0, 96, 0, 100) & ~HOUSE & ~POOL).all()
    assert (built["clear"] == box(96, 192, 0, 100) & ~HOUSE).all()


def test_growing_is_by_a_square():
    assert (grown(box(5, 6, 1, 2), 2) == box(3, 8, 0, 4)).all()


@pytest.mark.parametrize("pixel_size", [None, 0.3])
def test_protect_and_boundary_hold_bit_for_bit_with_any_model(either, pixel_size):
    photo, plot = scene(0, 192)[0], box(70, 192, 0, 100)
    protected = box(90, 100, 0, 192)
    site, change, protect, boundary = map(Image.fromarray, (photo, HOUSE, protected, plot))
    result = either.predict(site, change, protect=protect, boundary=boundary, pixel_size=pixel_size)
    changed = (np.asarray(result) != photo).any(axis=-1)
    assert not changed[protected | ~plot].any()
    assert changed[HOUSE & plot & ~protected].mean() > 0.9


def test_a_model_refuses_by_name_what_it_has_not_learnt(small):
    site, mask = Image.fromarray(scene(0, 192)[0]), Image.fromarray(HOUSE)
    with pytest.raises(InputError, match="not learnt water"):
        small.predict(site, water=mask)
    with pytest.raises(InputError, match="not learnt roof colours"):
        small.predict(site, mask, roof="red")
