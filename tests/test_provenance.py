"""A folder of predictions says what made it, and is never scored or filled as something else."""

import json
import shutil

import pytest

from tests import standins
from updiff.commands import evaluate, sample


@pytest.fixture
def options(small_folder, tmp_path):
    """Two splits whose scenes have the same name, as in SYSU-CD."""
    for split, size in (("val", 64), ("test", 72)):
        standins.write_scenes(tmp_path / "data" / split, ["0"], size=size)
    data = [f"--data={tmp_path / 'data'}", "--device=cpu"]
    return [*data, f"--model={small_folder}", "--steps=1", f"--out={tmp_path / 'ours'}"]


def test_predictions_are_scored_only_as_their_own_split(options, judged, tmp_path, refused):
    sample.main([*options, "--split=val", "--seed=3"])
    scoring = [*options[:2], f"--pred={tmp_path / 'ours'}", f"--out={tmp_path / 'report'}"]
    assert "predicts the val split" in refused(evaluate.main, *scoring)
    evaluate.main([*scoring, "--split=val"])
    scores = json.loads((tmp_path / "report" / "metrics.json").read_text())
    record = scores["protocol"]["predictions"]["ours"]
    assert {"split": "val", "seed": 3, "steps": 1, "method": "updiff"}.items() <= record.items()
    (tmp_path / "ours" / "provenance.json").write_text("{")
    assert "damaged" in refused(evaluate.main, *scoring)


def test_two_runs_are_not_mixed(options, small_folder, paper_folder, tmp_path, refused):
    sample.main(options)
    sample.main([*options, f"--model={shutil.copytree(small_folder, tmp_path / 'moved')}"])
    before = (tmp_path / "ours" / "0.png").read_bytes()
    for other in ("--split=val", "--seed=1", "--steps=2", "--keep", f"--model={paper_folder}"):
        assert "another run's predictions" in refused(sample.main, *options, other)
    (tmp_path / "ours" / "provenance.json").unlink()
    assert "unknown origin" in refused(sample.main, *options)
    assert (tmp_path / "ours" / "0.png").read_bytes() == before


@pytest.mark.parametrize("out", ["test/OUT", "val/labels", "test/mask/x", "train"])
def test_predictions_never_become_part_of_the_data(options, tmp_path, refused, out):
    assert "data set's own" in refused(sample.main, *options, f"--out={tmp_path / 'data' / out}")
    assert not (tmp_path / "data" / out).exists()
