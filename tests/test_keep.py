"""Keeping the site, and other resolutions. None of this needs rasterio."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt

from tests.standins import scene
from updiff import InputError
from updiff.planner import rebuild
from updiff.planner.site import open_site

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
    assert distance_transform_edt(~PLAN)[changed].max() <= (margin or 128)
    assert np.array_equal(keep(either, PHOTO, np.zeros_like(PLAN), pixel_size=pixel_size), PHOTO)


def test_the_work_follows_the_plan_and_not_the_site(small, monkeypatch):
    seen, paint = [], small.paint
    monkeypatch.setattr(
        small, "paint", lambda p, *a, **k: seen.append(p.shape) or paint(p, *a, **k)
    )
    for grow in (0, 2500):
        keep(small, np.pad(PHOTO, ((0, grow), (0, grow), (0, 0))), np.pad(PLAN, (0, grow)))
    assert len(seen) == 2 and seen[0] == seen[1]


def test_keep_takes_a_change_of_season_out():
    import torch

    from updiff import tiles
    from updiff.devices import to_tensor

    old, zone = to_tensor(scene(0, 256)[0]), tiles.surroundings(to_tensor(PLAN[:256, :256]) > 0)
    new = 0.7 * old + torch.tensor([0.3, -0.2, 0.1]).view(3, 1, 1)
    assert (zone * (rebuild.match_season(new, old, zone) - old)).abs().max() < 0.03


@pytest.mark.parametrize("pixel_size", [0.3, 1, 2.5])
def test_windows_join_without_gap_or_overlap(paper, monkeypatch, pixel_size):
    monkeypatch.setattr(rebuild, "CORE", 100)
    monkeypatch.setattr(paper, "paint", lambda photo, *_, **__: np.full_like(photo, 200))
    site = open_site(Image.fromarray(PHOTO), Image.fromarray(PLAN), pixel_size)
    picture = rebuild.Picture(PHOTO)
    job = rebuild.rebuilder(paper, site, False, None)
    job.run(paper.sampling(), picture)
    assert len(job.cores()) > 4 and abs(picture.pixels.astype(int) - 200).max() <= 2


def test_the_model_sees_its_own_resolution(small, monkeypatch):
    areas = []
    monkeypatch.setattr(small, "paint", lambda p, plan, *_, **__: areas.append(plan.sum()) or p)
    for metres in (0.25, 1):
        keep(small, PHOTO, PLAN, pixel_size=metres)
    assert areas == pytest.approx([PLAN.sum() / 4, PLAN.sum() * 4], rel=0.05)
    with pytest.raises(InputError, match="30 m.*0.5 m"):
        keep(small, PHOTO, PLAN, pixel_size=30)
