"""The baselines through the commands: their folders, and the comparison of all eight methods."""

import json
import shutil
import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import updiff
from tests import standins
from tests.test_training import contents
from updiff import config
from updiff.baselines import vq
from updiff.baselines.networks import NETWORKS
from updiff.commands import compare as command_line
from updiff.commands import sample, train
from updiff.io import weights
from updiff.io.photos import read_photo
from updiff.methods import comparison, stages
from updiff.small.dataset import CachedViews
from updiff.training import checkpoint, loop

pytestmark = pytest.mark.usefixtures("tiny")

FULL_SIZE = dict(NETWORKS)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 2)
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)


@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_resumes_exactly_and_samples_like_any_model(command, tmp_path, method):
    *earlier, last = (stage.name for stage in stages.METHODS[method, "small"].stages)
    options = f"--preset small --method {method} --stage"
    for out, runs in (("whole", ["3 --save-every 2"]), ("run", ["2", "3"])):
        for stage in earlier:
            train.main(command(f"{options} {stage} --steps 2", out))
        for steps in runs:
            train.main(command(f"{options} {last} --steps {steps}", out))
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")

    model, (pre, _, plan) = updiff.load(tmp_path / "run", "cpu"), standins.scene(0, 45, 203)
    plan[:, 60:], plan[:9, :9] = False, True
    site = [Image.fromarray(pixels) for pixels in (pre, plan)]
    first, again, other = (np.asarray(model.predict(*site, seed, 2)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and np.array_equal(first, other) != ("ddpm" in method)
    assert (first != pre)[plan].any() and np.array_equal(first[:, 150:], pre[:, 150:])


@pytest.mark.parametrize("method", ["..", "unet", "ddpm"])
@pytest.mark.parametrize("keep", [False, True])
def test_progress_rises_to_one(method, keep):
    folder = standins.ROOT / "tests" / "format1" / "baselines" / method
    (pre, _, plan), seen = standins.scene(0), []
    updiff.load(folder).predict(*map(Image.fromarray, (pre, plan)), keep=keep, progress=seen.append)
    assert seen == sorted(seen) and seen[0] == 0 < seen[1] < 1 == seen[-1]


@pytest.mark.full
@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_of_the_papers_preset_follows_its_protocol(command, dataset, tmp_path, method):
    train.main(command(f"--method {method} --steps 1 --batch 1 --precision fp16"))
    options = f"--model={tmp_path / 'run'}", f"--data={dataset}", f"--out={tmp_path / 'out'}"
    sample.main([*options, "--split=val", "--sampler=plms", "--steps=2", "--guidance=5"])
    assert read_photo(tmp_path / "out" / "val_0.png").shape == (128, 128, 3)


def test_ddpm_cds_head_needs_its_backbone_and_then_freezes_it(command, tmp_path, refused):
    options, folder = "--preset small --method ddpm-cd --steps", tmp_path / "run"
    assert "no vae stage, only backbone and head" in refused(
        train.main, *command(f"{options} 1 --stage vae")
    )
    assert "backbone stage has not" in refused(train.main, *command(f"{options} 1 --stage head"))
    train.main(command(f"{options} 1 --stage backbone"))
    assert "head stage has not" in refused(
        sample.main, "--model", folder, "--out", folder / "a.png"
    )
    before = contents(folder)["backbone.safetensors"]
    used = {}
    init = loop.Trainer.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loop.Trainer,
            "__init__",
            lambda s, t, *a: used.update(t.model.state_dict()) or init(s, t, *a),
        )
        train.main(command(f"{options} 1 --stage head"))
    for name, tensor in weights.read(folder / "backbone.safetensors").items():
        assert torch.equal(used[name], tensor.float())
    train.main(command(f"{options} 2"))
    assert contents(folder)["backbone.safetensors"] == before


def test_a_budget_counts_preparation_and_all_runs_but_not_lost_work(command, tmp_path, monkeypatch):
    now, options = [0.0], "--preset small --method unet --budget 10 --save-every 2"

    def taking(minutes, function, dies_at=None):
        def slow(*arguments):
            now[0] += 60 * minutes
            if now[0] == dies_at:
                raise MemoryError
            return function(*arguments)

        return slow

    monkeypatch.setattr(checkpoint, "monotonic", lambda: now[0])
    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    monkeypatch.setattr(CachedViews, "examples", taking(1.25 / 2, CachedViews.examples))
    monkeypatch.setattr(loop.Trainer, "accumulate", taking(1, loop.Trainer.accumulate, 60 * 5.25))
    with pytest.raises(MemoryError):  # in step 4; the first two, and 3.25 minutes, are saved
        train.main(command(options))
    for _ in range(2):
        train.main(command(options))
        stage = checkpoint.Checkpoint(tmp_path / "run", "unet", "generator")
        assert (stage.saved_step(), stage.saved_seconds()) == (8, 60 * 10.5)


@pytest.fixture
def arguments(dataset, sd, tmp_path):
    return [f"--data={dataset}", f"--sd={sd}", f"--out={tmp_path / 'all'}", "--split=val"]


def test_one_command_trains_samples_and_scores_all_eight(
    arguments, tmp_path, monkeypatch, judged, refused
):
    budgets, views, calls = Counter(), {}, []

    def launch(self, arguments, log):
        options = dict(option[2:].split("=", 1) for option in arguments[1:])
        calls.append(arguments[0])
        if arguments[0] == "sample":
            return sample.main([*arguments[1:], "--steps=1"])
        budgets[options["method"]] += float(options["budget"])
        views[options["method"]] = options.get("views")
        return train.main([*arguments[1:], "--batch=1"])

    monkeypatch.setattr(comparison.Comparison, "launch", launch)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # only the main thread may
    command_line.main([*arguments, "--minutes=1e-5"])
    names, report = [*config.BASELINES, "updiff"], tmp_path / "all" / "report"
    assert budgets == pytest.approx(dict.fromkeys(names, 1e-5))
    scores = json.loads((report / "metrics.json").read_text())
    assert list(scores) == [*names, "real", "untouched", "protocol"]
    assert len({scores[name]["lpips"] for name in names}) == 8
    assert (report / "budget.md").read_text().count("1 + 1") == 1  # DDPM-CD's two stages
    assert views == dict.fromkeys(names, "1")
    assert not (tmp_path / "all" / "models" / "updiff" / "decoder.safetensors").exists()

    calls.clear()
    monkeypatch.setattr(command_line.evaluate, "main", calls.append)
    shutil.rmtree(tmp_path / "all" / "models" / "vqvae")
    command_line.main([*arguments, "--minutes=1e-5"])
    assert calls[:-1] == ["train", "sample"]
    assert "minutes was 1e-05" in refused(command_line.main, *arguments, "--minutes=5")


@pytest.mark.parametrize(
    "options, views",
    [
        ("--device cpu --precision bf16 --jobs 2", 480),
        ("--device cpu --precision fp32 --jobs 2", 120),
        ("--device cpu --precision fp32 --minutes 20", 320),
        ("--device cpu --precision fp32 --minutes 0", 1),
        ("--device cpu --precision bf16 --minutes 600", 2048),
        ("--device cuda:0 --precision fp16", 2048),
        ("--device cpu --precision fp32 --views 500", 500),
    ],
)
def test_updiff_encodes_no_more_views_than_its_budget_affords(options, views, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    parsed = command_line.parser().parse_args(["--data=a", "--out=b", *options.split()])
    assert comparison.Comparison(**vars(parsed)).shared_views() == views


@pytest.fixture
def only_unet(monkeypatch):
    monkeypatch.setattr(comparison, "STAGES", {"unet": comparison.STAGES["unet"]})
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def test_a_failing_job_is_one_line_that_names_its_log(only_unet, tmp_path, refused):
    standins.write_scenes(tmp_path / "data", ["train_1", "test_1"], ("label", "B", "A"))
    line = refused(command_line.main, "--data", tmp_path / "data", "--out", tmp_path / "all")
    assert "not a change map" in line and "unet.log" in line


def test_stopping_the_comparison_saves_the_job_that_is_running(only_unet, arguments, tmp_path):
    stage = checkpoint.Checkpoint(tmp_path / "all" / "models" / "unet", "unet", "generator")

    def stop_once_it_trains():
        while not (stage.log.exists() and stage.log.read_text()):
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    threading.Thread(target=stop_once_it_trains, daemon=True).start()
    with pytest.raises(SystemExit) as stop:
        command_line.main(arguments)
    assert stop.value.code == 130 and stage.saved_step() > 0 and not stage.has_spent(15)


@pytest.mark.full
@pytest.mark.parametrize("method", config.BASELINES)
def test_a_baseline_at_the_papers_size(command, tmp_path, monkeypatch, method):
    monkeypatch.setattr(config, "PAPER", config.Config())
    monkeypatch.setitem(NETWORKS, method, FULL_SIZE[method])
    monkeypatch.setattr(loop.Trainer, "validate", lambda *_: {})
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 0)
    train.main(command(f"--method {method} --dataset sysu --steps 1 --batch 1 --checkpointing"))
    model, (pre, _, plan) = updiff.load(tmp_path / "run"), standins.scene(0)
    assert model.config.widths == FULL_SIZE[method].paper["widths"]
    assert model.predict(*map(Image.fromarray, (pre, plan)), steps=1).size == (256, 256)
    shutil.rmtree(tmp_path / "run")  # over a gigabyte
