"""What ships: the trained model, its judge and its example. They are model folders of format 1."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import updiff
from updiff.commands import sample
from updiff.commands.jobs import EXAMPLE_PLAN, EXAMPLE_SITE
from updiff.common.pixels import resize, to_tensor
from updiff.evaluation import dminet, metrics
from updiff.io import datasets
from updiff.io.models import BUNDLED
from updiff.io.photos import read_photo


def predict(photo, plan, **options):
    return np.asarray(updiff.load().predict(*map(Image.fromarray, (photo, plan)), **options))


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


def test_no_arguments_write_a_sheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample.main([])
    site, plan, after = np.array_split(read_photo(tmp_path / "example.png")[40:, 3:-3], 3, 1)
    assert plan.std() > 60 and after.std() > 1.5 * site[:, 9:-9].std()


def test_a_new_house_leaves_its_neighbours_as_they_are(estate):
    _, plan, after = estate
    roofs, count = ndimage.label(plan)
    house = roofs == roofs[tuple(np.argwhere(plan)[plan.sum() // 2])]
    again = predict(after, house, seed=1)
    changed = (again != after).any(axis=-1)
    assert count > 6 and changed[house].mean() > 0.9 and changed[plan & ~house].mean() < 0.02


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


def test_the_model_fits_its_budget():
    assert sum(path.stat().st_size for path in (BUNDLED / "model").iterdir()) < 30e6
