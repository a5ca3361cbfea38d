"""What ships: the trained model, its judge and its example."""

from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from scipy import ndimage

import updiff
from updiff.commands import sample
from updiff.commands.jobs import EXAMPLE_PLAN, EXAMPLE_SITE
from updiff.common.pixels import resize, to_tensor
from updiff.evaluation import dminet, metrics
from updiff.inference.cover import BUILDING, CLASSES, read_cover
from updiff.inference.region import grown
from updiff.io import datasets
from updiff.io.models import BUNDLED
from updiff.io.photos import read_photo
from updiff.planner import trials


def predict(photo, plan, **options):
    return np.asarray(updiff.load().predict(*map(Image.fromarray, (photo, plan)), **options))


def middle_house(plan):
    roofs, count = ndimage.label(plan)
    assert count > 6
    return roofs == roofs[tuple(np.argwhere(plan)[plan.sum() // 2])]


@pytest.fixture(scope="module")
def estate():
    photo, plan = (x[96:352, :256] for x in datasets.read_pair(EXAMPLE_SITE, EXAMPLE_PLAN))
    return photo, plan, predict(photo, plan)


def test_the_judge_finds_the_houses_that_were_planned(estate):
    photo, plan, after = estate
    judge, _ = dminet.read_judge(BUNDLED / "judge")
    found = judge.detect(to_tensor(photo), to_tensor(after))
    scores = metrics.detection_scores(metrics.confusion(found, to_tensor(plan) > 0))
    assert scores["change"]["f1"] > 80
    assert not judge.detect(to_tensor(photo), to_tensor(photo)).any()


def test_the_judge_sees_a_batch_as_it_sees_each_pair(estate):
    judge, _ = dminet.read_judge(BUNDLED / "judge")
    site, after = (to_tensor(x[:128, :128]) for x in estate[::2])
    posts = torch.cat([after, site, after.flip(2), site])
    first, second = judge(site.expand_as(posts), posts)
    expected = (first[0] + second[0]).argmax(dim=1, keepdim=True)
    assert (judge.detect(site, posts) != expected).float().mean() < 1e-4 < expected.float().mean()


def test_no_arguments_write_a_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample.main([])
    site, plan, after = np.array_split(read_photo(tmp_path / "example.png")[40:, 3:-3], 3, 1)
    assert plan.std() > 60 and after.std() > 1.5 * site[:, 9:-9].std()


def test_a_new_house_leaves_its_neighbours_as_they_are(estate):
    _, plan, after = estate
    house = middle_house(plan)
    again = predict(after, house, seed=1)
    changed = (again != after).any(axis=-1)
    assert changed[house].mean() > 0.9 and changed[plan & ~house].mean() < 0.02


def test_an_earlier_phases_roofs_keep_their_look(estate):
    photo, plan, after = estate
    roofs, _ = ndimage.label(plan)
    first = np.isin(roofs, roofs[:128]) & plan
    alone, other_seed = (predict(photo, first, seed=seed).astype(int) for seed in (0, 1))
    assert abs(alone - after)[first].mean() < 0.6 * abs(alone - other_seed)[first].mean()
    for roof in np.unique(roofs[first]):  # the eye notices about 10 levels
        assert abs((alone - after)[roofs == roof].mean(axis=0)).max() < 10


def test_a_fine_photograph_keeps_its_detail_where_nothing_is_built(estate):
    photo = resize(estate[0][:192, :192], (640, 640))  # 0.15 m a pixel
    photo = (photo + np.random.default_rng(0).integers(-12, 13, (640, 640, 1))).astype(np.uint8)
    house = np.zeros((640, 640), bool)
    house[270:370, 280:360] = True
    after = predict(photo, house, pixel_size=0.15)
    away = 0.15 * ndimage.distance_transform_edt(~house)
    before, now = (ndimage.laplace(x[..., 1].astype(float)) for x in (photo, after))
    ring = (away > 18) & (away < 22)
    assert (before * now)[ring].mean() > 0.7 * (before**2)[ring].mean()
    assert abs((before * now)[house].mean()) < 0.1 * (before**2)[house].mean()


def test_a_grey_photograph_stays_grey(estate):
    photo, plan, _ = estate
    after = predict(photo[..., 1:2].repeat(3, axis=-1), plan, steps=2)
    assert not np.ptp(after, axis=-1).any() and (after[..., 1] != photo[..., 1])[plan].mean() > 0.9


def found(image):
    return read_cover(BUNDLED / "model").label(image)


@pytest.mark.parametrize("kind", trials.LANDSCAPE)
def test_a_drawn_street_wood_or_pond_is_there(estate, kind):
    photo, shape = estate[0], trials.smooth_shape(kind)
    after = updiff.load().predict(Image.fromarray(photo), **{kind: Image.fromarray(shape)})
    was, now = (found(x)[shape] == CLASSES.index(kind) for x in (photo, np.asarray(after)))
    assert was.mean() < 0.5 and now.mean() > 0.8


def test_a_hall_has_a_yard_that_spares_what_is_protected_and_a_house_has_none(estate):
    hall, house, kept = np.zeros((3, 256, 256), bool)
    hall[80:170, 70:190], house[110:140, 110:150], kept[:, :60] = True, True, True
    for plan, is_paved in ((hall, True), (house, False)):
        after = predict(estate[0], plan, protect=Image.fromarray(kept))
        ring = grown(plan, 20) & ~grown(plan, 8) & ~grown(kept, 10)
        assert ((found(after)[ring] == CLASSES.index("street")).mean() > 0.6) == is_paved
        assert np.array_equal(after[kept], estate[0][kept])


def test_a_cleared_house_is_gone_and_the_next_one_stays(estate):
    _, plan, after = estate
    house = middle_house(plan)
    cleared = updiff.load().predict(Image.fromarray(after), clear=Image.fromarray(grown(house, 2)))
    was, now = (found(x) == BUILDING for x in (after, np.asarray(cleared)))
    assert was[house].mean() > 0.8 and now[house].mean() < 0.1 and now[plan & ~house].mean() > 0.8


@pytest.mark.parametrize("colour", ["firebrick", "white", "black"])
def test_a_roof_has_the_colour_asked_for(estate, colour):
    photo, house = estate[0], middle_house(estate[1])
    mean = predict(photo, house, roof=colour, guidance=4)[house].mean(axis=0)
    assert abs(mean - ImageColor.getrgb(colour)).max() < 25


def test_four_seeds_give_four_roof_colours(estate):
    photo, house = estate[0], middle_house(estate[1])
    means = [predict(photo, house, seed=seed)[house].mean(axis=0) for seed in range(4)]
    assert min(abs(a - b).max() for a, b in combinations(means, 2)) > 6


def test_everything_bundled_fits_its_budget():
    assert sum(path.stat().st_size for path in BUNDLED.rglob("*.*")) < 45e6
