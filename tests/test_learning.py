"""That training teaches the right thing: a run can be exact and resumable, and learn nothing."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import standins
from updiff import diffusion
from updiff.baselines import spade, vq
from updiff.baselines.networks import NETWORKS
from updiff.common.pixels import to_tensor
from updiff.common.ranks import Ranks
from updiff.evaluation.dminet import DMINet
from updiff.io import datasets, models, weights
from updiff.methods import assembly, stages
from updiff.samplers import ddim
from updiff.small import losses
from updiff.small.dataset import CachedViews
from updiff.small.model import SmallUPDiff
from updiff.training import checkpoint, data, detection, loop
from updiff.training.data import Examples
from updiff.training.losses import Denoising, Reconstruction
from updiff.training.task import Task
from updiff.vae import Autoencoder
from weights_convert.convert import read_vae

pytestmark = pytest.mark.usefixtures("tiny")

CPU = Ranks(torch.device("cpu"))
QUICK = replace(stages.SMALL, warmup=1, lr=5e-3, ema=0)


def squares(size, seed=0):
    """Land of any grey, on which a planned square turns red. A latent is its cells' colours."""

    def make(number, rng):
        mask, (top, left) = np.zeros((size, size), bool), 8 * rng.integers(0, size // 16 + 1, 2)
        mask[top : top + size // 2, left : left + size // 2] = True
        land = np.full((size, size, 3), rng.integers(256), np.uint8)
        built = np.where(mask[..., None], np.uint8([240, 40, 40]), land)
        site, post, plan = map(to_tensor, (land, built, mask))
        z0 = F.avg_pool2d(torch.cat([post, post[:, :1]], dim=1), 8)
        example = {"site": site, "post": post, "plan": plan, "z0": z0, "zone": (plan + 1) / 2}
        return example | data.draw_noise(number, size, standins.SMALL, rng)

    return Examples(make, seed, 1000)


def train(task, dataset, steps, settings=QUICK):
    trainer = loop.Trainer(task, settings, CPU, torch.float32)
    for step in range(steps):
        trainer.accumulate(loop.micro_batches(dataset, range(4 * step, 4 * step + 4), 4, CPU))
        trainer.state.update()
    return trainer


def test_updiff_learns_to_build_where_the_plan_says():
    tensors = standins.random_model(standins.SMALL).state_dict()
    model = assembly.assemble(
        standins.SMALL, tensors | SmallUPDiff(standins.SMALL).first_weights(), ""
    )
    train(losses.SmallDenoising(model), squares(64), 300)
    unseen = squares(64, seed=1).batch(range(16))
    with torch.no_grad():
        z = ddim(model.guided(unseen["site"], unseen["plan"], 1), unseen["noise"], 5, None)
    wrong = (z - unseen["z0"]).square().mean(dim=1, keepdim=True)
    planned = F.avg_pool2d(unseen["plan"], 8) > 0
    assert wrong[planned].mean() < 0.15  # a copy of the site has 0.9
    assert wrong[~planned].mean() < 0.15  # and any one colour for all sites, 0.33


def test_the_papers_denoiser_is_given_the_later_image_to_denoise(dataset):
    model, seen = standins.random_model(standins.PAPER), []
    batch = data.paper_examples(datasets.find_scenes(dataset, "train"), standins.PAPER, 0).batch(
        [0]
    )
    model.unet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    Denoising(model)(batch)
    earlier, later = (
        diffusion.add_noise(model.vae.encode(image, batch["posterior"]), batch["t"], batch["noise"])
        for image in (batch["site"], batch["post"])
    )
    assert torch.equal(seen[0], later) and not torch.allclose(earlier, later)


@torch.no_grad()
def test_the_small_presets_latents_are_those_of_the_later_image(dataset, sd):
    config = replace(standins.SMALL, vae=replace(standins.VAE, source=str(sd)))
    views = CachedViews(
        datasets.find_scenes(dataset, "train"), 1, config, CPU.device, torch.float32
    )
    vae = Autoencoder(config.vae)
    vae.load_state_dict(read_vae(str(sd), config.vae))
    earlier, later = (vae.encoder(to_tensor(pixels)) for pixels in views.view(0)[:2])
    assert (views.moments(0) - later).norm() < 0.01 * (earlier - later).norm()


class Slope(Task):
    """One weight with a gradient of 1, which AdamW lowers by the learning rate at each step."""

    def __init__(self):
        super().__init__(torch.nn.ParameterDict({"x": torch.zeros(1)}))

    def forward(self, batch):
        return {"loss": self.model["x"].sum()}


def test_the_rate_rises_through_the_warm_up_and_then_stays():
    settings = replace(QUICK, lr=1.0, warmup=4)
    places = [train(Slope(), squares(16), n, settings).task.model["x"].item() for n in range(7)]
    assert -np.diff(places) == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1], abs=1e-4)


def test_the_saved_model_is_the_moving_average_of_the_weights(tmp_path):
    trainer = train(Slope(), squares(16), 30, replace(QUICK, lr=1.0, ema=0.5, half=False))
    models.Manifest("slope", {}).write(tmp_path)
    checkpoint.Checkpoint(tmp_path, "slope", "x").save(trainer.state)
    assert trainer.task.model["x"].item() == pytest.approx(-30, abs=1e-3)
    # An average with decay d trails a steady fall by d / (1 - d) steps.
    assert weights.read(tmp_path / "x.safetensors")["x"].item() == pytest.approx(-29, abs=1e-3)


def test_the_light_decoder_learns_to_draw_the_later_image():
    task = losses.Decoding(standins.SMALL)
    unseen = squares(32, seed=1).batch(range(16))
    before = task(unseen)["pixel"].item()
    train(task, squares(32), 60)
    assert task(unseen)["pixel"].item() < before / 3


def test_the_light_decoders_later_loss_has_every_term(monkeypatch):
    monkeypatch.setattr(losses, "PLAIN_EXAMPLES", 0)
    task, scores = losses.Decoding(standins.SMALL), []
    task.critic.register_forward_hook(lambda _, inputs, output: scores.append(output))
    values = task(squares(32).batch([0]))
    fooling = sum(F.softplus(-score).mean() for score in scores[0]) / len(scores[0])
    expected = 2 * values["pixel"] + values["perceptual"] + 0.25 * fooling + values["critic"]
    torch.testing.assert_close(values["loss"], expected)
    assert min(values["pixel"], values["perceptual"], values["critic"]) > 0


def test_the_judge_learns_to_find_what_was_built():
    judge = DMINet()
    train(detection.Detection(judge), squares(32), 60, replace(QUICK, muon=False, lr=1e-3))
    unseen = squares(32, seed=1).batch(range(8))
    with torch.no_grad():
        pairs = zip(unseen["site"].split(1), unseen["post"].split(1), strict=True)
        found = torch.cat([judge.eval().detect(*pair) for pair in pairs])
    planned = unseen["plan"] > 0
    assert (found & planned).sum() / (found | planned).sum() > 0.6


def test_a_dropped_example_loses_its_layout_and_keeps_its_prompt(dataset):
    model = standins.random_model(standins.PAPER)
    scenes = datasets.find_scenes(dataset, "train")
    batch = data.paper_examples(scenes, standins.PAPER, 0).batch([0])
    attention, prompts = model.unet.middle[0].transformer.text_attention, []
    attention.key.register_forward_pre_hook(lambda _, inputs: prompts.append(inputs[0]))
    Denoising(model)(batch | {"dropped": torch.tensor([True])})["loss"].backward()
    assert model.layout.null_token.grad.any()
    assert torch.equal(prompts[0], model.prompts[:1])


def test_the_autoencoders_loss_is_mse_plus_lpips_on_the_later_image():
    def distance(a, b):
        return (a - b).abs().mean(dim=(1, 2, 3))

    vae, batch = Autoencoder(standins.VAE), squares(32).batch([0, 1])
    image = vae.decode(vae.encode(batch["post"], batch["noise"]))
    loss = Reconstruction(vae, distance)(batch | {"posterior": batch["noise"]})["loss"]
    expected = F.mse_loss(image, batch["post"]) + distance(image, batch["post"]).mean()
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("name", ["spade", "vqgan"])
def test_a_discriminator_is_taught_to_score_the_photograph_higher(name, monkeypatch):
    monkeypatch.setattr(vq, "PLAIN_EXAMPLES", 0)
    for module in (spade, vq):
        monkeypatch.setattr(module, "load_lpips", lambda: F.l1_loss)
    network, (stage,) = NETWORKS[name], stages.METHODS[name, "small"].stages
    task = stage.task.loss(network.build(network.config("small", standins.SMALL)))
    batch = squares(32).batch([0, 1])
    optimizer = torch.optim.Adam(task.discriminator.parameters(), 1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        task(batch)["critic"].backward()
        optimizer.step()
    inputs = batch["site"], batch["plan"]
    real, fake = (
        task.discriminator(image, *inputs)[0][-1].mean()
        for image in (batch["post"], task.model(*inputs, None))
    )
    assert real > fake + 0.5
