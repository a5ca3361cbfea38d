"""Keeping the site, and other resolutions. None of this needs rasterio."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import distance_transform_edt

from tests.standins import SMALL, random_model, scene
from updiff import InputError
from updiff.common.pixels import to_tensor
from updiff.common.plan import Plan
from updiff.inference import windows
from updiff.inference.compositing import match_season
from updiff.inference.predictor import Predictor
from updiff.inference.region import Region
from updiff.io.site import Picture, open_site

PHOTO = scene(0, 300, 420)[0]
PLAN = np.zeros((300, 420), bool)
PLAN[40:80, 30:90] = True
PLAN[50:60, 40:60] = False


def keep(predictor, photo, plan, **options):
    return np.asarray(predictor.predict(*map(Image.fromarray, (photo, plan)), keep=True, **options))


@pytest.mark.parametrize(("pixel_size", "margin"), [(None, None), (0.2, None), (1.3, 30)])
def test_keep_changes_nothing_past_the_margin(either, pixel_size, margin):
    changed = (keep(either, PHOTO, PLAN, pixel_size=pixel_size, margin=margin) != PHOTO).any(-1)
    assert changed[PLAN].mean() > 0.95
    reach = 80 * (either.config.pixel_size / pixel_size if pixel_size else 1)  # on the ground
    assert distance_transform_edt(~PLAN)[changed].max() <= (margin or reach + 8)
    assert np.array_equal(keep(either, PHOTO, np.zeros_like(PLAN), pixel_size=pixel_size), PHOTO)


def test_the_work_follows_the_plan_and_not_the_site(small, monkeypatch):
    seen, generate = [], small.generate
    monkeypatch.setattr(small, "generate", lambda x, *a: seen.append(x.shape) or generate(x, *a))
    for grow in (0, 2500):
        keep(small, np.pad(PHOTO, ((0, grow), (0, grow), (0, 0))), np.pad(PLAN, (0, grow)))
    assert len(seen) == 2 and seen[0] == seen[1]


def test_keep_takes_a_change_of_season_out():
    weight = Region().weight(PLAN[:256, :256])
    old, zone = to_tensor(scene(0, 256)[0]), torch.from_numpy(weight)[None, None]
    new = 0.7 * old + torch.tensor([0.3, -0.2, 0.1]).view(3, 1, 1)
    assert (zone * (match_season(new, old, zone) - old)).abs().max() < 0.03


@pytest.mark.parametrize("pixel_size", [0.3, 1, 2.5])
def test_windows_join_without_gap_or_overlap(paper, monkeypatch, pixel_size):
    monkeypatch.setattr(windows, "CORE", 100)
    monkeypatch.setattr(paper, "generate", lambda site, *_: torch.full_like(site, 200 / 127.5 - 1))
    result = paper.predict(*map(Image.fromarray, (PHOTO, PLAN)), pixel_size=pixel_size)
    assert len(windows.split(open_site(Image.fromarray(PHOTO), pixel_size), paper.config, None)) > 4
    assert abs(np.asarray(result, int) - 200).max() <= 2


def test_the_model_sees_its_own_resolution(small, monkeypatch):
    areas = []
    monkeypatch.setattr(
        small, "generate", lambda x, plan, *_: areas.append(int((plan > 0).sum())) or x
    )
    for metres in (0.25, 1):
        keep(small, PHOTO, PLAN, pixel_size=metres)
    assert areas == pytest.approx([PLAN.sum() / 4, PLAN.sum() * 4], rel=0.05)
    with pytest.raises(InputError, match="30 m.*0.5 m"):
        keep(small, PHOTO, PLAN, pixel_size=30)


def test_a_plan_has_a_channel_for_each_of_a_models_kinds():
    plan = Plan({"street": PLAN, "building": ~PLAN}).crop(np.s_[40:50, 20:40]).pad((16, 16))
    building, trees, street = plan.to_tensor(("building", "trees", "street"))[0]
    assert street.shape == (16, 20) and (street[:, 10:] == 1).all() and (street[:, :10] == -1).all()
    assert torch.equal(building, -street) and (trees == -1).all()
    assert plan.marked.all() and plan.marked.any() and not plan.map(np.zeros_like).marked.any()


def test_a_model_takes_as_many_kinds_as_its_config_names():
    model = Predictor(
        random_model(replace(SMALL, kinds=("building", "street"))),
        torch.device("cpu"),
        torch.float32,
    )
    site, results = open_site(Image.fromarray(PHOTO[:128, :128])), []
    for kind in model.config.kinds:
        results.append(Picture(site.photo(site.whole)))
        model.render(site, Plan({kind: PLAN}).crop, results[-1], model.sampling())
    assert (results[0].pixels != results[1].pixels).any(-1)[PLAN[:128, :128]].mean() > 0.95
