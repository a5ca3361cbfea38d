"""What ships: the trained model, its judge and its example. They are model folders of format 1."""

import numpy as np
from PIL import Image

import updiff
from updiff.commands import sample
from updiff.commands.jobs import EXAMPLE_PLAN, EXAMPLE_SITE
from updiff.common.pixels import to_tensor
from updiff.evaluation import dminet, metrics
from updiff.io import datasets
from updiff.io.models import BUNDLED
from updiff.io.photos import read_photo


def test_the_judge_finds_the_houses_that_were_planned():
    photo, plan = (
        pixels[96:352, :256] for pixels in datasets.read_pair(EXAMPLE_SITE, EXAMPLE_PLAN)
    )
    after = np.asarray(updiff.load().predict(Image.fromarray(photo), Image.fromarray(plan)))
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


def test_the_model_fits_its_budget():
    assert sum(path.stat().st_size for path in (BUNDLED / "model").iterdir()) < 30e6
