import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests import standins
from updiff import InputError
from updiff.commands.evaluate import main
from updiff.evaluation import dminet, metrics, report
from updiff.evaluation.perceptual import load_lpips


def test_scores_come_from_one_confusion_matrix():
    planned = torch.tensor([1] * 40 + [0] * 60).bool()
    found = torch.tensor([1] * 30 + [0] * 10 + [1] * 20 + [0] * 40).bool()
    scores = metrics.detection_scores(metrics.confusion(found, planned))
    assert scores["change"] == pytest.approx(
        {"precision": 60, "recall": 75, "f1": 200 / 3, "iou": 50}
    )
    assert scores["mean"]["precision"] == pytest.approx((60 + 80) / 2)
    assert scores["mean"]["iou"] == pytest.approx((50 + 400 / 7) / 2)


def test_the_kernel_distance_is_unbiased():
    draws = [metrics.kernel_distance(*torch.randn(2, 12, 6)) for _ in range(400)]
    assert abs(np.mean(draws)) < 3 * np.std(draws) / 20
    across, down = torch.eye(2)[:, None].expand(2, 5, 2)  # the kernel is 8 within, and 1 between
    assert metrics.kernel_distance(3 * across, down) == pytest.approx(1000 * (8 + 8 - 2))


def test_the_kernel_distance_holds_no_whole_matrix():
    a, b = torch.nn.functional.normalize(torch.randn(2, 1500, 4, dtype=torch.float64), dim=2)
    with torch.profiler.profile(profile_memory=True) as profile:
        distance = metrics.kernel_distance(a, b)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 8 * 1500**2 / 4
    within = sum(((x @ x.T + 1) ** 3).fill_diagonal_(0).sum() for x in (a, b)) / (1500 * 1499)
    assert distance == pytest.approx(1000 * float(within - 2 * ((a @ b.T + 1) ** 3).mean()))


def test_only_crops_a_tenth_changed_count():
    planned = torch.zeros(1, 1, 300, 260, dtype=torch.bool)
    planned[..., :12, :128] = planned[..., 128:142, 128:] = True
    image = torch.randn(1, 3, 300, 260)
    assert torch.equal(metrics.changed_crops(image, planned), image[..., 128:256, 128:256])


def test_fid_is_finite_on_fewer_images_than_features():
    pytest.importorskip("torch_fidelity")
    features = torch.randn(128, 512)
    assert metrics.frechet_distance(features, features + 0.5) == pytest.approx(128, rel=1e-3)


def test_fid_takes_no_weights_but_the_standard_ones(tmp_path):
    torch.save({}, tmp_path / "other.pth")
    with pytest.raises(InputError, match="other.pth: not weights-inception"):
        metrics.InceptionFeatures(tmp_path / "other.pth")


def test_our_short_cut_is_the_lpips_package(tiny):
    metric, (image, real) = load_lpips().train(), torch.rand(2, 1, 3, 64, 48) * 2 - 1
    ours = metrics.lpips_from(metric, real, torch.float32)(image)
    assert ours == pytest.approx(float(metric(image, real)), rel=1e-4) and ours > 0
    # The published weights are never negative. Half of a new layer's are.
    assert all(weight.min() >= 0 for weight in metric.lins.parameters())


@torch.no_grad()
def test_joint_attention_is_unscaled_and_shares_its_queries():
    layer, x = dminet.JointAttention(16), torch.randn(2, 16, 3, 3)
    assert torch.equal(layer(x), x)
    layer.gates.fill_(0.5)
    parts = [
        f(date.flatten(1).T).split([2, 4, 16], 1)
        for f, date in zip(layer.projections, x, strict=True)
    ]
    query = torch.cat([parts[0][0], parts[1][0]], dim=1)
    for date, (_, key, value) in enumerate(parts):
        attended = ((query @ key.T).softmax(1) @ value).T.reshape(16, 3, 3)
        torch.testing.assert_close(layer(x)[date], x[date] + 0.5 * attended)


@pytest.fixture
def command(judged, dataset, tmp_path):
    perfect = shutil.copytree(dataset / "test" / "B", tmp_path / "perfect")
    idle = shutil.copytree(dataset / "test" / "A", tmp_path / "idle")
    paths = ["--data", dataset, "--out", tmp_path / "report", "--pred", perfect, idle]
    return [*map(str, paths)]


def test_a_report(command, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    main([*command, "--diversity"])
    assert not torch.backends.cudnn.allow_tf32
    scores = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert list(scores) == ["perfect", "idle", "real", "untouched", "diversity", "protocol"]
    assert scores["idle"] == scores["untouched"] and scores["idle"]["change"]["f1"] == 0
    assert scores["perfect"]["lpips"] == 0 and scores["perfect"]["mean"]["iou"] == 100
    assert scores["diversity"] == pytest.approx(scores["idle"]["lpips"]) and scores["diversity"] > 0
    assert scores["idle"]["realism_gap"] > scores["perfect"]["realism_gap"]
    assert scores["idle"]["fid"] is None and scores["idle"]["fid_reason"]
    assert (scores["protocol"]["images"], scores["protocol"]["size"]) == (3, [[256, 256]])
    printed = capsys.readouterr().out
    assert "Table I." in printed and "Table II." in printed and "No fid" in printed
    assert scores["protocol"]["predictions"] == {"perfect": None, "idle": None}
    assert "Caution" not in printed
    assert all((tmp_path / "report" / n).exists() for n in ("predictions.jpg", "detections.png"))


def test_fid_goes_through_the_librarys_network(command, tmp_path, monkeypatch):
    library = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    network = library.FeatureExtractorInceptionV3
    monkeypatch.setattr(library, "load_state_dict_from_url", lambda *_, **__: None)

    def load_stand_ins(self, _):
        torch.nn.Module.load_state_dict(self, standins.filled(dict(self.named_parameters())), False)

    monkeypatch.setattr(network, "load_state_dict", load_stand_ins)
    distance = metrics.frechet_distance  # on part of the features, for speed
    monkeypatch.setattr(
        metrics, "frechet_distance", lambda a, b: 1e6 * distance(a[:, :99], b[:, :99])
    )
    main(command)
    scores = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert scores["idle"]["fid"] > 10 * abs(scores["perfect"]["fid"])
    assert "3 images are too few for FID" in scores["protocol"]["cautions"][0]


def test_a_missing_or_misfit_prediction_is_an_error(command, tmp_path, refused):
    Image.new("RGB", (128, 128)).save(tmp_path / "idle" / "test_0.png")
    assert "test_0.png is 128×128" in refused(main, *command)
    (tmp_path / "idle" / "test_1.png").unlink()
    assert "no prediction for test_1 (1 of 3" in refused(main, *command)
    assert "is taken" in refused(main, *command[:-1], command[-2])
    assert not (tmp_path / "report").exists()


def test_a_bad_out_is_found_before_scoring(command, dataset, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(dminet.DMINet, "__init__", lambda _: pytest.fail("it began to score"))
    (tmp_path / "file").touch()
    (tmp_path / "old" / "metrics.json").mkdir(parents=True)
    for out, cause in {
        tmp_path / "file" / "report": "cannot be written",
        tmp_path / "old": "is a folder",
        tmp_path / "idle": "holds predictions",
        dataset / "test" / "label": "data set's own",
    }.items():
        assert cause in refused(main, *command, "--out", out)


def test_a_scene_that_is_in_the_train_split_is_named(command, dataset, tmp_path, capsys):
    data = shutil.copytree(dataset, tmp_path / "data")
    shutil.copy(data / "test" / "B" / "test_1.png", data / "train" / "B" / "train_0.png")
    main([*command[:-1], "--data", str(data)])
    assert "1 of the 3 scenes, such as test_1, are in the train split" in capsys.readouterr().out


def test_a_judge_for_the_paper_sees_scenes_shrunk(command, dataset, tmp_path):
    from updiff.commands import train

    options = ["--dataset", "levir", "--method", "dminet", "--steps", "1", "--batch", "2"]
    options += ["--device", "cpu"]
    train.main([*options, "--data", str(dataset), "--out", str(tmp_path / "judge")])
    for path in (tmp_path / "perfect").iterdir():
        Image.open(path).resize((128, 128), Image.Resampling.NEAREST).save(path)
    main([*command[:-1], "--judge", str(tmp_path / "judge")])
    scores = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert scores["protocol"]["size"] == [[128, 128]] and scores["perfect"]["change"]["f1"] == 100


def test_a_name_stays_text_in_a_table():
    assert r"a\|b" in report.table("", ["x"], {"a|b": ["1"]})
