"""The baselines through the commands: their folders, and the comparison of all eight methods."""

import json

import numpy as np
import pytest
import torch

import updiff
from tests import standins
from tests.test_training import contents
from updiff import config, images, weights
from updiff.baselines import compare, methods, vq
from updiff.commands import compare as command_line
from updiff.commands import sample, train
from updiff.training import loop

pytestmark = pytest.mark.usefixtures("tiny")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 2)
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)


@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_resumes_exactly_and_samples_like_any_model(command, tmp_path, method):
    *earlier, last = methods.METHODS[method].stages
    options = f"--preset small --method {method} --stage"
    for out, runs in (("whole", ["3 --save-every 2"]), ("run", ["2", "3"])):
        for stage in earlier:
            train.main(command(f"{options} {stage} --steps 2", out))
        for steps in runs:
            train.main(command(f"{options} {last} --steps {steps}", out))
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")

    model, (pre, _, plan) = updiff.load(tmp_path / "run", "cpu"), standins.scene(0, 45, 203)
    plan[:, 60:], plan[:9, :9] = False, True
    site = [images.Image.fromarray(pixels) for pixels in (pre, plan)]
    first, again, other = (np.asarray(model.predict(*site, seed, 2)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and np.array_equal(first, other) != ("ddpm" in method)
    assert (first != pre)[plan].any() and np.array_equal(first[:, 150:], pre[:, 150:])


@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_of_the_papers_preset_follows_its_protocol(command, dataset, tmp_path, method):
    train.main(command(f"--method {method} --steps 1 --batch 1"))
    options = f"--model={tmp_path / 'run'}", f"--data={dataset}", f"--out={tmp_path / 'out'}"
    sample.main([*options, "--split=val", "--sampler=plms", "--steps=2", "--guidance=5"])
    assert images.read_photo(tmp_path / "out" / "val_0.png").shape == (128, 128, 3)


def test_ddpm_cds_head_needs_its_backbone_and_then_freezes_it(command, tmp_path, refused):
    options, run = "--preset small --method ddpm-cd --steps", tmp_path / "run"
    assert "no vae stage, only backbone and head" in refused(
        train.main, *command(f"{options} 1 --stage vae")
    )
    assert "backbone stage has not" in refused(train.main, *command(f"{options} 1 --stage head"))
    train.main(command(f"{options} 1 --stage backbone"))
    assert "head stage has not" in refused(sample.main, "--model", run, "--out", tmp_path / "a.png")
    before = contents(run)["backbone.safetensors"]
    used = {}
    init = loop.Trainer.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loop.Trainer,
            "__init__",
            lambda s, t, *a: used.update(t.model.state_dict()) or init(s, t, *a),
        )
        train.main(command(f"{options} 1 --stage head"))
    for name, tensor in weights.read(run / "backbone.safetensors").items():
        assert torch.equal(used[name], tensor.float())
    train.main(command(f"{options} 2"))
    assert contents(run)["backbone.safetensors"] == before


@pytest.fixture
def arguments(dataset, sd, tmp_path):
    return [f"--data={dataset}", f"--sd={sd}", f"--out={tmp_path / 'all'}", "--split=val"]


def test_every_method_gets_the_same_time_also_across_a_stop(
    arguments, tmp_path, monkeypatch, refused
):
    now, given, scored = [0.0], [], []

    def launch(self, arguments, log, tick):
        """Takes what it is given, and UP-Diff's first stage a minute more, to encode."""
        options = dict(option[2:].split("=", 1) for option in arguments[1:])
        if arguments[0] == "train":
            given.append((options["method"], options["stage"], float(options["minutes"])))
            stopped = len(given) == 2
            now[0] += 60 * (4 if stopped else given[-1][2] + (options["stage"] == "vae"))
            tick()
            if stopped:
                self.stopping.set()
                raise KeyboardInterrupt

    monkeypatch.setattr(compare.Comparison, "launch", launch)
    monkeypatch.setattr(compare, "monotonic", lambda: now[0])
    monkeypatch.setattr(command_line.evaluate, "main", scored.append)
    with pytest.raises(SystemExit):
        command_line.main([*arguments, "--minutes=10"])
    command_line.main([*arguments, "--minutes=10"])
    assert [minutes for method, _, minutes in given if method == "unet++"] == [10, 6]
    assert given[-2:] == [("updiff", "vae", 5), ("updiff", "diffusion", 4)]
    rows = (tmp_path / "all" / "report" / "budget.md").read_text().splitlines()[4:]
    assert [row.split("|")[2].strip() for row in rows] == ["10.0"] * 8 and len(scored) == 1

    (tmp_path / "all" / "models" / "unet" / "training").mkdir(parents=True)
    (tmp_path / "all" / "models" / "unet" / "training" / "generator.safetensors").touch()
    assert "minutes was 10" in refused(command_line.main, *arguments, "--minutes=5")


def test_one_command_trains_samples_and_scores_all_eight(arguments, tmp_path, monkeypatch, judged):
    class Immediate(compare.ThreadPoolExecutor):
        """Training listens for signals, which only the main thread may."""

        def submit(self, job, *arguments):
            result = job(*arguments)
            return super().submit(lambda: result)

    def launch(self, arguments, log, tick):
        smaller = ["--batch=1", "--views=2"] if arguments[0] == "train" else ["--steps=1"]
        {"train": train, "sample": sample}[arguments[0]].main([*arguments[1:], *smaller])

    monkeypatch.setattr(compare, "ThreadPoolExecutor", Immediate)
    monkeypatch.setattr(compare.Comparison, "launch", launch)
    command_line.main([*arguments, "--minutes=0"])
    scores = json.loads((tmp_path / "all" / "report" / "metrics.json").read_text())
    assert list(scores) == [*config.BASELINES, "updiff", "real", "untouched", "protocol"]
    assert len({scores[name]["lpips"] for name in scores if name != "protocol"}) >= 9


def test_a_failing_command_is_one_line_that_names_its_log(arguments, refused):
    line = refused(command_line.main, *arguments, "--device=nowhere")
    assert "device nowhere" in line and "unet.log" in line
