"""What training changes, and what it leaves in its folder. `test_ranks` has several processes."""

import hashlib
import json
import shutil
import signal
import zipfile
from dataclasses import replace

import filelock
import numpy as np
import pytest
import torch

import updiff
from tests import standins
from updiff.commands.train import main, parser
from updiff.common.ranks import Ranks
from updiff.io import datasets, fetch, weights
from updiff.methods import assembly, stages
from updiff.model import is_trained
from updiff.small import losses
from updiff.small.dataset import alone_with_the_plan
from updiff.training import data, loop, optim, views
from updiff.training.losses import Denoising
from weights_convert.convert import convert

pytestmark = pytest.mark.usefixtures("tiny")

CPU = Ranks(torch.device("cpu"))


def contents(folder):
    files = [*folder.rglob("*.safetensors"), *folder.rglob("*.jsonl"), folder / "config.json"]
    return {str(f.relative_to(folder)): hashlib.md5(f.read_bytes()).hexdigest() for f in files}


def test_each_stage_changes_its_own_weights_and_no_others(command, sd, tmp_path, monkeypatch):
    paper = stages.METHODS["updiff", "paper"]  # whose first steps are too small for fp32 to show
    quick = [replace(s, hyper=replace(s.hyper, warmup=1, lr=1e-2)) for s in paper.stages]
    monkeypatch.setitem(stages.METHODS, ("updiff", "paper"), replace(paper, stages=quick))
    monkeypatch.setattr(data, "DROP", 0.5)
    convert(str(sd), tmp_path / "start", standins.PAPER)
    before = assembly.read_model(tmp_path / "start").state_dict()

    def changed():
        now = assembly.read_model(tmp_path / "run").state_dict()
        return {name for name in before if not torch.equal(before[name], now[name])}

    main(command("--stage vae --steps 1"))
    frozen = (tmp_path / "run" / "frozen.safetensors").stat().st_mtime_ns
    autoencoder = {name for name in before if name.startswith("vae.")}
    assert changed() == autoencoder
    main(command("--stage diffusion --steps 4"))
    added = ("layout.", ".gated.", ".layout_proj.", "unet.conv_in.weight")
    assert changed() - autoencoder == {name for name in before if any(a in name for a in added)}
    assert (tmp_path / "run" / "frozen.safetensors").stat().st_mtime_ns == frozen


def gradients(dataset, micro_batch=3, checkpointing=False):
    task = Denoising(standins.random_model(standins.PAPER))
    if checkpointing:
        loop.use_checkpointing(task)
    trainer = loop.Trainer(task, stages.PAPER, CPU, torch.float32)
    examples = data.paper_examples(datasets.find_scenes(dataset, "train"), standins.PAPER, 0)
    trainer.accumulate(loop.micro_batches(examples, range(3), micro_batch, CPU))
    for name, parameter in task.model.named_parameters():
        assert (parameter.grad is not None) == is_trained(name, standins.PAPER)
    return torch.cat([p.grad.flatten() for p in task.product().values()])


def test_accumulation_and_checkpointing_leave_the_gradient_as_it_is(dataset):
    plain = gradients(dataset)
    assert (gradients(dataset, 2, checkpointing=True) - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize(
    "options",
    [
        "--stage vae --precision fp32",
        "--stage diffusion --precision fp32",
        "--preset small",
        "--preset small --stage diffusion --precision fp16",
        "--preset small --method dminet",
    ],
)
def test_a_resumed_run_is_bit_identical(command, tmp_path, capsys, monkeypatch, options):
    monkeypatch.setattr(losses, "PLAIN_EXAMPLES", 2)
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)
    main(command(f"{options} --steps 3 --save-every 2", "whole"))
    main(command(f"{options} --steps 2"))
    main(command(f"{options} --steps 3"))
    assert "resumed at step 2" in capsys.readouterr().out
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


@pytest.mark.parametrize("nth", [1, 2, 3, 4])
def test_dying_in_any_write_loses_nothing(command, tmp_path, monkeypatch, nth):
    options, real, calls = (
        "--preset small --stage diffusion --steps 2 --save-every 1",
        weights.write,
        [],
    )
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)
    main(command(options, "whole"))

    def dying(tensors, path, **notes):
        calls.append(path)
        if len(calls) == nth:
            path.with_name(".partial-1.safetensors").write_bytes(b"half")
            raise MemoryError
        real(tensors, path, **notes)

    monkeypatch.setattr(weights, "write", dying)
    with pytest.raises(MemoryError):
        main(command(options))
    main(command(options))
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_exits(command, monkeypatch, capsys, kind):
    update = optim.TrainState.update
    monkeypatch.setattr(
        optim.TrainState, "update", lambda x: (update(x), signal.raise_signal(kind))
    )
    with pytest.raises(SystemExit) as stop:
        main(command("--preset small --stage diffusion --steps 50"))
    assert stop.value.code == 130 and "saved at step" in capsys.readouterr().out
    main(command("--preset small --stage diffusion --steps 1"))
    assert "resumed at step" in capsys.readouterr().out


@pytest.mark.parametrize("where", ["loss", "weights"])
def test_a_nan_never_replaces_a_good_checkpoint(command, tmp_path, monkeypatch, refused, where):
    main(command("--preset small --stage diffusion --steps 1"))
    good = {k: v for k, v in contents(tmp_path / "run").items() if k.endswith("safetensors")}
    forward = Denoising.forward

    def spoilt(task, batch):
        loss = forward(task, batch)["loss"]
        return {"loss": loss * torch.nan if where == "loss" else loss + (0 * loss).sqrt()}

    monkeypatch.setattr(Denoising, "forward", spoilt)
    line = refused(main, *command("--preset small --stage diffusion --steps 2"))
    assert where in line and "not finite" in line
    assert good.items() <= contents(tmp_path / "run").items()


@pytest.mark.parametrize("limit", [2**13, 0])
def test_an_fp16_step_that_overflows_is_taken_again_or_ends_the_run(
    command, tmp_path, monkeypatch, refused, limit
):
    def overflowing(task, batch):
        loss = sum(p.sum() for p in task.product().values()) / 1000
        loss.register_hook(lambda grad: grad * (torch.inf if grad > limit else 1))
        return {"loss": loss}

    monkeypatch.setattr(Denoising, "forward", overflowing)
    monkeypatch.setattr(loop.Trainer, "validate", lambda *_: {})
    arguments = command("--preset small --stage diffusion --precision fp16 --steps 2")
    if limit:
        main(arguments)
        state = weights.read(tmp_path / "run" / "training" / "diffusion.safetensors")
        assert {int(v) for k, v in state.items() if k.endswith("/step")} == {2}
        assert state["scaler.scale"] == limit
    else:
        assert "overflow fp16 at step 1" in refused(main, *arguments)
        assert not list((tmp_path / "run").rglob("*.safetensors"))


def test_a_view_is_encoded_when_it_is_first_used(command, tmp_path, monkeypatch):
    monkeypatch.setenv("UPDIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)
    options = "--preset small --stage diffusion --views 200 --save-every 1 --steps"
    main(command(f"{options} 2", "whole"))
    assert len(list(tmp_path.glob("cache/latents/*/*"))) <= 7  # two steps, one ahead, and one val
    main(command(f"{options} 1"))
    for path in tmp_path.glob("cache/latents/*/*"):
        path.write_bytes(b"")
    main(command(f"{options} 2"))
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


def test_a_run_never_overwrites_another(command, tmp_path, refused, small_folder):
    options = "--preset small --stage diffusion --steps 1"
    main(command(options))
    before = contents(tmp_path / "run")
    assert "seed was 0" in refused(main, *command(f"{options} --seed 1"))
    standins.write_scenes(tmp_path / "other" / "train", ["x"])
    assert "data was" in refused(main, *command(options), "--data", tmp_path / "other")
    with filelock.FileLock(tmp_path / "run" / "training" / "lock"):
        assert "another run" in refused(main, *command(options))
    assert contents(tmp_path / "run") == before
    (shutil.copytree(small_folder, tmp_path / "model") / "training").mkdir()
    assert "other files" in refused(main, *command(options, "model"))


def test_the_autoencoder_stays_once_the_denoiser_has_learnt_it(command, tmp_path, refused):
    main(command("--steps 1"))
    before = contents(tmp_path / "run")
    main(command("--steps 2"))
    after = contents(tmp_path / "run")
    assert after["vae.safetensors"] == before["vae.safetensors"]
    assert after["diffusion.safetensors"] != before["diffusion.safetensors"]
    assert "has built on it" in refused(main, *command("--steps 3 --stage vae"))


def test_the_bare_command_fetches_converts_and_runs_both_stages(sd, tmp_path, monkeypatch, capsys):
    for name in fetch.MD5:
        standins.write_scenes(tmp_path / name[:-4], [f"{name[:-4]}_1"])
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path in (tmp_path / name[:-4]).rglob("*.png"):
                archive.write(path, path.relative_to(tmp_path / name[:-4]))
        monkeypatch.setitem(
            fetch.MD5, name, hashlib.md5((tmp_path / name).read_bytes()).hexdigest()
        )
    hub = {fetch.LEVIR: tmp_path, "CompVis/stable-diffusion-v1-4": sd}
    monkeypatch.setattr(weights, "download", lambda repo, name, remedy, **_: hub[repo] / name)
    monkeypatch.setenv("UPDIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    main(["--dataset", "levir", "--steps", "1", "--device", "cpu"])
    assert "academic use" in capsys.readouterr().out

    moved = (tmp_path / "runs" / "updiff-levir-paper").rename(tmp_path / "moved")
    for part in ("vae", "diffusion"):
        log = (moved / "training" / f"{part}.jsonl").read_text().splitlines()
        assert json.loads(log[0])["loss"] > 0 and json.loads(log[0])["val_loss"] > 0
        assert (moved / "training" / "previews" / f"{part}-0000001.jpg").exists()
    (scene,) = datasets.find_scenes(tmp_path / "cache" / "LEVIR-CD", "test")
    assert updiff.load(moved).predict(scene.site, scene.plan).size == (256, 256)

    (tmp_path / "cache" / "LEVIR-CD" / ".complete").unlink()
    (tmp_path / "val.zip").write_bytes(b"damaged")
    with pytest.raises(updiff.InputError, match="val.zip: its MD5"):
        fetch.fetch("levir")


def test_a_converted_model_can_be_trained_on(command, sd, tmp_path):
    convert(str(sd), tmp_path / "start", standins.PAPER)
    before = contents(tmp_path / "start")
    main([*command("--stage diffusion --steps 1"), "--sd", str(tmp_path / "start")])
    assert contents(tmp_path / "start") == before
    assert contents(tmp_path / "run")["vae.safetensors"] == before["vae.safetensors"]


def test_bad_data_is_found_before_training(command, tmp_path, refused):
    assert "github.com/liumency/SYSU-CD" in refused(main, "--dataset", "sysu", "--device", "cpu")
    standins.write_scenes(tmp_path / "data" / "train", ["a", "b"])
    standins.write_scenes(tmp_path / "data" / "train", ["b"], ("x", "B", "y"), size=64)
    assert "b.png is 64×64" in refused(main, *command(""), "--data", tmp_path / "data")
    standins.write_scenes(tmp_path / "data" / "train", ["b"])
    standins.write_scenes(tmp_path / "data" / "val", ["c"], ("label", "B", "A"))
    assert "not a change map" in refused(main, *command(""), "--data", tmp_path / "data")
    assert not (tmp_path / "run").exists()


def test_several_ranks_are_not_put_on_one_gpu(command, refused, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert "CUDA_VISIBLE_DEVICES" in refused(main, *command("--device cuda:1"))


def test_the_command_offers_what_the_table_holds():
    offered = {action.dest: action.choices for action in parser()._actions}
    methods, presets = map(set, zip(*stages.METHODS, strict=True))
    assert (methods, presets) == (set(offered["method"]), set(offered["preset"]))
    assert all((m, p) in stages.METHODS for m in methods - {"cover"} for p in ("paper", "small"))
    names = {stage.name for method in stages.METHODS.values() for stage in method.stages}
    assert names - {"dminet", "cover"} == set(offered["stage"])


def test_each_epoch_has_every_scene_in_a_new_order():
    first, second = ([views.shuffled(0, 20 * e + n, 20) for n in range(20)] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(20)) and first != second


def test_views_keep_the_plan_on_its_buildings(dataset):
    scenes = datasets.find_scenes(dataset, "train")
    for number in range(8):
        shrunk = views.shrunk_view(scenes[0], standins.PAPER, np.random.default_rng(number))
        for pre, post, change in (shrunk, views.Views(scenes).view(number)):
            differs = abs(post.astype(int) - pre).max(axis=-1) > 40
            assert change.any() and (differs == change).mean() > 0.98


def test_a_small_example_differs_only_near_its_plan():
    pre, post = np.zeros((256, 256, 3), np.uint8), np.full((256, 256, 3), 255, np.uint8)
    change = np.zeros((256, 256), bool)
    change[:20, :20] = True
    example = alone_with_the_plan((pre, post, change), standins.SMALL, np.random.default_rng(0))
    assert (example["site"][..., :20, :20] == -1).all() and (
        example["site"][..., 110:, :] == 1
    ).all()


def test_muon_steps_along_the_orthogonalised_gradient():
    matrix = torch.randn(48, 16) * torch.logspace(0, -1, 16)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        u.T @ optim.orthogonalise(matrix[None])[0] @ v.T, torch.eye(16), atol=0.35, rtol=0
    )
