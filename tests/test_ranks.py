"""Real processes, under torchrun or started as on several nodes."""

import os
import socket
import subprocess
import sys
import time

import pytest
import torch

from tests.standins import ROOT
from tests.test_training import contents
from updiff import config
from updiff.baselines import vq
from updiff.commands import sample, train
from updiff.io import weights
from updiff.io.photos import read_photo

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--local-addr",
    "127.0.0.1",
    "--standalone",
]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def torchrun(*arguments):
    command = [*TORCHRUN, "--nproc-per-node", "2", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | ONE_THREAD, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def start_nodes(arguments, count):
    """One process for each of `count` nodes, with nothing to supervise them."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared = os.environ | ONE_THREAD | meeting | {"WORLD_SIZE": str(count), "LOCAL_RANK": "0"}
    command = [sys.executable, "-m", "tests.standins", *arguments]
    return [
        subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": str(n)}) for n in range(count)
    ]


@pytest.fixture
def options(dataset, sd):
    common = ["--dataset", "levir", "--precision", "fp32", "--device", "cpu"]
    return [*common, "--data", str(dataset), "--sd", str(sd)]


@pytest.fixture
def one_thread():
    """As the ranks have. Batch norm's sums depend on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("stage", "batch"),
    [("vae", "1"), ("diffusion", "3"), pytest.param("dminet", "3", marks=pytest.mark.full)],
)
def test_two_ranks_give_the_gradient_of_one_with_the_joined_batch(
    tiny, one_thread, options, tmp_path, capsys, stage, batch
):
    which, micro = ("--method", batch) if stage == "dminet" else ("--stage", 1)  # for batch norm
    options += [which, stage, "--batch", batch, "--out"]
    torchrun(
        "-m", "tests.standins", *options, tmp_path / "two", "--steps=1", "--micro-batch", micro
    )
    train.main([*options, str(tmp_path / "one"), "--steps", "1", "--micro-batch", batch])
    states = (
        weights.read(tmp_path / n / "training" / f"{stage}.safetensors") for n in ("one", "two")
    )
    # After one step, AdamW's first moment is a tenth of the gradient.
    one, two = (
        torch.cat([state[k].flatten() for k in sorted(state) if k.endswith("/exp_avg")])
        for state in states
    )
    assert (one - two).norm() < 1e-3 * one.norm()
    train.main([*options, str(tmp_path / "two"), "--steps", "2"])  # with another number of ranks
    assert "resumed at step 1" in capsys.readouterr().out


@pytest.mark.full
def test_every_rank_learns_of_a_refusal(options, tmp_path, capfd):
    (tmp_path / "notes.txt").touch()
    nodes = start_nodes([*options, "--out", str(tmp_path)], 2)
    assert [process.wait(timeout=200) for process in nodes] == [1, 1]
    errors = capfd.readouterr().err
    assert errors.count("holds other files") == 2 and "Traceback" not in errors


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.full)])
def test_a_killed_rank_ends_the_others_and_the_rerun_is_bit_identical(options, tmp_path, count):
    options += ["--preset", "small", "--stage", "diffusion", "--views", "4", "--batch", "3"]
    options += ["--steps", "12", "--save-every", "3"]
    log = tmp_path / "broken" / "training" / "diffusion.jsonl"
    *survivors, victim = start_nodes([*options, "--out", str(tmp_path / "broken")], count)
    while victim.poll() is None and not (log.exists() and '"step": 4' in log.read_text()):
        time.sleep(0.005)
    victim.kill()
    assert all(process.wait(timeout=60) != 0 for process in (victim, *survivors))
    for name in ("broken", "whole"):
        nodes = start_nodes([*options, "--out", str(tmp_path / name)], count)
        assert [process.wait(timeout=200) for process in nodes] == [0] * count
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    "method",
    [pytest.param(m, marks=() if m == "vqgan" else pytest.mark.full) for m in config.BASELINES],
)
def test_a_baseline_trains_on_two_ranks_as_on_one(tiny, options, tmp_path, monkeypatch, method):
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 2)
    options += f"--method {method} --preset small --steps 3 --batch 2 --micro-batch 1".split()
    torchrun("-m", "tests.standins", *options, "--views", 2, "--out", tmp_path / "two")
    train.main([*options, "--views", "2", "--out", str(tmp_path / "one")])
    paths = list((tmp_path / "one" / "training").glob("*.safetensors"))
    assert len(paths) == (2 if method == "ddpm-cd" else 1)
    for path in paths:
        states = (weights.read(tmp_path / n / "training" / path.name) for n in ("one", "two"))
        one, two = (
            torch.cat([state[k].flatten() for k in sorted(state) if k.endswith("/momentum")])
            for state in states
        )
        assert (one - two).norm() < 0.02 * one.norm()


def test_sampling_shards_and_does_not_depend_on_the_rank_count(small_folder, dataset, tmp_path):

    options = ["--model", str(small_folder), "--data", str(dataset), "--precision", "fp32", "--out"]
    torchrun("sample.py", *options, tmp_path / "two")
    sample.main([*options, str(tmp_path / "one"), "--device", "cpu"])
    names = sorted(path.name for path in (tmp_path / "two").glob("*.png"))
    assert names == [f"test_{n}.png" for n in range(3)]
    for name in names:
        one, two = (read_photo(tmp_path / n / name).astype(int) for n in ("one", "two"))
        assert abs(one - two).max() <= 1  # thread counts differ, and so does rounding
