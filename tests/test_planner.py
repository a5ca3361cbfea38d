"""The planner preset: its examples, its stages, and adapting it to a planner's own photographs."""

import copy
import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageColor
from scipy import ndimage

import updiff
from tests import standins
from tests.test_training import contents
from updiff import config
from updiff.commands.train import main
from updiff.common.plan import Plan
from updiff.common.ranks import Ranks
from updiff.inference import roofs, survey
from updiff.inference.cover import BUILDING, OPEN, STREET, TREES, WATER
from updiff.inference.inpainting import REGION, blurred, without_drawing
from updiff.inference.region import grown
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.methods import stages
from updiff.model import UPDiff
from updiff.planner import labels, losses, photos, trials
from updiff.planner.dice import Dice
from updiff.planner.examples import CoverExamples, PlanExamples
from updiff.planner.model import PlannerUPDiff
from updiff.planner.views import Photo, Views
from updiff.samplers import Sampling
from updiff.training import loop

pytestmark = pytest.mark.usefixtures("tiny")

CPU = torch.device("cpu")
TINY = replace(
    config.PLANNER,
    unet=standins.SMALL.unet,
    layout=standins.SMALL.layout,
    decoder_widths=(16, 16, 8),
    tile=96,
    steps=2,
)
GREYS = np.uint8([90, 230, 170, 45, 0])  # of each class


@pytest.fixture(autouse=True)
def tiny_planner(monkeypatch):
    monkeypatch.setattr(config, "PLANNER", TINY)
    monkeypatch.setattr(loop, "VALIDATION_EXAMPLES", 1)


def town(device=CPU):
    """Rows of houses along streets, with woods and ponds. Each class has a grey of its own."""
    block = np.zeros((96, 64), np.uint8)
    block[:14], block[22:46, 6:28], block[22:46, 36:58] = STREET, BUILDING, BUILDING
    block[60:90, 4:28], block[64:84, 38:58] = TREES, WATER
    cover = np.tile(block, (3, 4))
    return Views([Photo(np.dstack([GREYS[cover]] * 3), cover)], TINY.tile, device)


def test_dice_are_uniform_and_independent():
    dice = Dice(3, range(4000), CPU)
    throws = torch.cat([dice.uniform().flatten(1), dice.uniform().flatten(1), dice.field(2)], 1)
    other_seed = Dice(4, range(4000), CPU).uniform().flatten(1)
    throws = torch.cat([throws, other_seed, throws[:, :1].roll(1, 0)], dim=1)
    assert (throws.mean(0) - 0.5).abs().max() < 0.02
    assert (throws.T.corrcoef() - torch.eye(6)).abs().max() < 0.06
    assert dice.normal(16).std() == pytest.approx(1, abs=0.02)


def test_blurring_is_the_mean_of_a_square():
    x = torch.rand(2, 1, 9, 12)
    expected = F.avg_pool2d(F.pad(x, (2,) * 4, "replicate"), 5, stride=1)
    torch.testing.assert_close(blurred(x, 5), expected)


def test_an_example_depends_only_on_its_number():
    examples = PlanExamples(town(), seed=1, turned=0.5)
    together, alone = examples.batch(range(4, 8)), examples.batch([6])
    torch.testing.assert_close({key: x[2:3] for key, x in together.items()}, alone)
    assert not torch.equal(together["post"][1], together["post"][2])


def test_an_examples_photograph_fulfils_its_plan(monkeypatch):
    monkeypatch.setattr("updiff.planner.examples.recoloured", lambda image, *_, **__: image)
    batch = PlanExamples(town(), seed=0, turned=0.5).batch(range(48))
    plan, grey = batch["plan"], (batch["post"].mean(dim=1) + 1) * 127.5
    region, asked = plan[:, REGION] > 0, plan[:, -1] > 0
    for channel, label in enumerate((BUILDING, STREET, WATER, TREES, OPEN)):
        drawn = plan[:, channel] > 0
        assert not (drawn & ~region).any()
        assert ((grey - int(GREYS[label])).abs() < 20)[drawn & ~asked].float().mean() > 0.85
    roof_error = (batch["post"] - plan[:, REGION + 1 : -1]).abs().amax(dim=1)
    assert roof_error[asked].median() < 0.05 and plan[:, REGION + 1][asked].min() < 0
    # No house appears that the plan does not have, and nothing under the region shows.
    assert (grey[region & (plan[:, 0] < 0)] > 215).float().mean() < 0.002
    outside = ~region[:, None].expand(-1, 3, -1, -1)
    assert torch.equal(batch["site"][outside], batch["post"][outside])
    hidden = torch.stack([batch["site"][:, 0][region], grey[region]])
    assert hidden.corrcoef()[0, 1].abs() < 0.1


def test_a_pair_run_backwards_clears_houses_from_among_their_neighbours(monkeypatch):
    monkeypatch.setattr("updiff.planner.examples.recoloured", lambda image, *_, **__: image)
    monkeypatch.setattr("updiff.planner.examples.RAZED", 1)
    cover = np.zeros((192, 192), np.uint8)
    cover[(np.mgrid[:192, :192] % 32 < 22).all(axis=0)] = BUILDING  # no open land is wide
    dates = [Photo(np.dstack([GREYS[c]] * 3), c, c.any()) for c in (0 * cover, cover)]
    batch = PlanExamples(Views(dates, TINY.tile, CPU), 0, 0).batch(range(32))
    clear, is_roof = batch["plan"][:, REGION - 1] > 0, batch["post"][:, 0] > 0.6
    lots = ndimage.minimum_filter(clear.numpy(), (1, 20, 20)).any(axis=(1, 2))
    lots &= is_roof.any(dim=(1, 2)).numpy() & (batch["plan"][:, 0].amax(dim=(1, 2)) < 0).numpy()
    assert lots.sum() > 8 and not (is_roof & clear).any()


def test_a_hall_has_a_metal_roof_and_a_house_the_seeds_or_the_plans():
    mask, roof = np.zeros((128, 256), bool), np.zeros((128, 256, 4), np.uint8)
    mask[:60, :60] = True
    mask[80:120, :200] = True  # a terrace is no hall
    roof[80:120, 100:120] = (200, 0, 0, 255)
    plan = roofs.coloured(Plan({"building": mask}, roof), np.full(3, 100), 1, np.zeros(mask.shape))
    image = roofs.as_asked(np.full((128, 256, 3), 7, np.uint8), plan)
    found = [tuple(image[at]) for at in ((5, 5), (90, 5), (90, 105), (70, 5))]
    assert found == [roofs.METAL, (122, 114, 105), (200, 0, 0), (7, 7, 7)]


def test_the_negative_side_keeps_the_region_and_nothing_else():
    plan = PlanExamples(town(), 0, 0.5).batch(range(8))["plan"]
    blank = without_drawing(plan)
    assert torch.equal(blank[:, REGION], plan[:, REGION])
    assert blank.amax(dim=(0, 2, 3)).tolist() == [-1] * 5 + [1, 0, 0, 0, -1]


def test_guidance_is_firmer_on_the_landscape_than_on_houses():
    model, batch = PlannerUPDiff(TINY), PlanExamples(town(), 0, 0).batch([0])
    site, plan, z = batch["site"], without_drawing(batch["plan"]), batch["noise"]
    plan[:, 0, :48], plan[:, config.KINDS.index("trees"), 48:] = 1, 1
    ours = model.guided(site, plan, 1.5)(z, 500)
    for scale, rows in ((1.5, slice(6)), (3, slice(6, None))):
        papers = UPDiff.guided(model, site, plan, scale)(z, 500)
        torch.testing.assert_close(ours[:, :, rows], papers[:, :, rows])
        assert not torch.allclose(ours, papers, atol=1e-4)


def test_labels_gain_pools_and_whole_halls():
    cover, pixels = np.zeros((256, 256), np.uint8), np.full((256, 256, 3), 90, np.uint8)
    cover[20:120, 20:120], cover[100:110, 100:110] = BUILDING, OPEN
    pixels[200:208, 200:212] = (60, 190, 200)
    result = labels.corrected(cover, pixels)
    assert (result[20:120, 20:120] == BUILDING).all() and (result[200:208, 200:212] == WATER).all()
    pixels[140:] = (60, 190, 200)  # a cast
    assert not (labels.corrected(cover, pixels) == WATER).any()


def test_a_users_layer_replaces_what_the_network_found():
    cover, line, house = np.zeros((3, 128, 128), np.uint8)
    cover[10:30], cover[90:110], cover[50:60, :10], cover[50:60, 60:70] = STREET, STREET, 1, TREES
    line[20], house[50:60, 20:30] = 1, 1
    result = photos.with_layers(cover, {"street": line > 0, "building": house > 0})
    assert (result[10:30] == STREET).all() and not result[90:110].any()
    assert ((result == BUILDING) == house).all() and (result[50:60, 60:70] == TREES).all()


def progress(task, examples, steps):
    """Each measure on unseen examples after some steps, over what it was before them."""
    hyper = replace(stages.LIGHT, warmup=1, lr=3e-3, ema=0)
    trainer, unseen = (
        loop.Trainer(task, hyper, Ranks(CPU), torch.float32),
        examples.batch(range(-6, 0)),
    )
    before = task(unseen)
    for step in range(steps):
        trainer.accumulate([(examples.batch([2 * step, 2 * step + 1]), 1.0)])
        trainer.state.update()
    return {key: (value / before[key]).item() for key, value in task(unseen).items()}


def test_the_land_cover_network_learns():
    assert progress(losses.Labelling(), CoverExamples(town(), 0), 40)["loss"] < 0.6


@pytest.fixture
def model(monkeypatch):
    """A frozen one, with pixels for its critic's features."""
    monkeypatch.setattr("updiff.small.critic.LEVELS", ((3, 4), (3, 4)))
    monkeypatch.setattr(losses, "Features", lambda: lambda image, shift: [image, image])
    return PlannerUPDiff(TINY).requires_grad_(False)


def test_a_first_decoder_learns_to_draw_the_photograph(model):
    assert progress(losses.Encoding(model), PlanExamples(town(), 0, 0.5), 60)["pixel"] < 0.7


def test_a_student_learns_its_teachers_sample_and_leaves_the_teacher_alone(model, monkeypatch):
    monkeypatch.setattr(losses, "ADVERSARIAL", 0)  # a contest this short is won by chance
    monkeypatch.setattr(losses, "ENCODED", 1)
    teacher = copy.deepcopy(model.unet.state_dict())
    left = progress(losses.Distilling(model, 64), PlanExamples(town(), 0, 0.5), 60)
    assert left["copy"] < 0.6 and left["pixel"] < 0.7
    assert (127.5 * (model.usual_roof() + 1) - GREYS[BUILDING]).abs().max() < 30
    torch.testing.assert_close(model.unet.state_dict(), teacher, rtol=0, atol=0)


def test_the_critic_reaches_the_student_and_learns_faster(model, monkeypatch):
    task, batch = losses.Distilling(model, 64), PlanExamples(town(), 0, 0.5).batch([1])
    model.decoder.half_size[-2].weight.data.normal_(std=0.1)
    shift, head, grads = model.shifts["unet/conv_out/bias"], model.critic.heads[0][-1].bias, []
    for weight in (0, 1):
        monkeypatch.setattr(losses, "ADVERSARIAL", weight)
        grads += torch.autograd.grad(task(batch)["loss"], shift)
    assert not torch.allclose(*grads, rtol=0.01)

    hyper, before = replace(stages.STUDENT.hyper, warmup=1), head.item()
    trainer = loop.Trainer(task, hyper, Ranks(CPU), torch.float32)
    trainer.accumulate([(batch, 1.0)])
    trainer.state.update()  # Adam's first step is as long as its rate
    moved = abs(head.item() - before), shift.abs().max().item()
    assert moved == pytest.approx((3 * hyper.lr, hyper.lr), rel=0.02)


def test_a_sure_critic_pulls_a_student_no_harder_than_its_teacher():
    z, (teacher, critic) = torch.zeros(2, 4, 3, 3, requires_grad=True), torch.randn(2, 2, 4, 3, 3)
    critic[1] = 0  # a photograph's latent was decoded in its place
    copied, judged = losses.Balanced.apply(z)
    (copied * teacher + 1000 * judged * critic).sum().backward()
    pull = losses.PULL * teacher[0].norm() * critic[0] / critic[0].norm()
    torch.testing.assert_close(z.grad - teacher, torch.stack([pull, 0 * pull]))


def test_the_student_that_is_loaded_is_the_one_that_was_trained(model, tmp_path):
    task, batch = losses.Distilling(model, 64), PlanExamples(town(), 0, 0).batch([0])
    for shift in [*model.shifts.values(), *model.decoder.parameters()]:
        shift.data.normal_(std=0.05)
    Manifest("updiff", asdict(TINY), ("diffusion", "student")).write(tmp_path)
    weights.write({}, tmp_path / "diffusion.safetensors")
    weights.write(model.state_dict(), tmp_path / "student.safetensors")
    loaded, inputs = updiff.load(tmp_path, "cpu", "fp32"), (batch["site"], batch["plan"])

    def made(**choices):
        how = loaded.sampling(**choices)
        return loaded.generate(*inputs, batch["noise"], how, torch.ones(1, 1, 96, 96))

    torch.testing.assert_close(made(), task.sample(batch), atol=1e-4, rtol=0)
    for choices in (
        {"steps": 3},
        {"sampler": "ddim"},
        {"guidance": 1},
        {"steps": 1, "guidance": 2},
    ):
        how = Sampling(TINY.sampler, TINY.steps, TINY.guidance)._replace(**choices)
        teachers = model.generate(*inputs, batch["noise"], how)
        torch.testing.assert_close(made(**choices), teachers, atol=1e-4, rtol=0)
        assert not torch.allclose(made(), teachers, atol=1e-2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_replayed_step_is_the_plain_one():
    device, hyper = torch.device("cuda", 0), replace(stages.LIGHT, batch=4, warmup=20)
    examples, logs = CoverExamples(town(device), 0), []
    for replayed in (False, True):
        torch.manual_seed(0)
        trainer = loop.Trainer(losses.Labelling(), hyper, Ranks(device), torch.float32)
        plain = map(trainer.accumulate, loop.batches(examples, hyper, 0, trainer.ranks))
        steps = trainer.replayed(examples) if replayed else plain
        for _ in range(12):
            logs.append(next(steps)[0]["loss"].item())
            trainer.state.update()
    assert logs[12:] == pytest.approx(logs[:12], rel=0.01) and logs[11] < 0.97 * logs[0]


def train(out, options, *arguments):
    main([*f"--batch 2 --device cpu {options}".split(), *map(str, arguments), "--out", str(out)])


def test_it_trains_from_nothing_and_then_adapts_to_a_site(dataset, tmp_path, refused):
    data = ("--dataset", "levir", "--data", dataset)
    train(tmp_path / "new", "--preset planner --steps 1", *data)
    before = contents(tmp_path / "new")
    parts = json.loads((tmp_path / "new" / "config.json").read_text())["parts"]
    assert parts == ["cover", "diffusion", "encoder", "student"]

    sites, layers = (sorted((dataset / "train" / name).iterdir()) for name in ("B", "label"))
    own = ("--from", tmp_path / "new", "--site", *sites, "--change", *layers)
    train(tmp_path / "town", "--pixel-size 0.4 --steps 1", *own)
    assert contents(tmp_path / "new") == before
    for part in parts:
        old, new = (weights.read(tmp_path / run / f"{part}.safetensors") for run in ("new", "town"))
        moved = max(float((new[name] - old[name]).abs().max()) for name in old)
        assert moved == 0 if part in ("cover", "encoder") else 0 < moved < 0.01
    result = updiff.load(tmp_path / "town").predict(sites[0], trees=layers[0])
    assert (np.asarray(result) != np.asarray(Image.open(sites[0]))).any()

    out = ("--out", tmp_path / "refused")
    assert "one for each" in refused(main, *own[:-1], *out)
    assert "30 m" in refused(main, *own, "--pixel-size", 30, *out)
    assert "--dataset" in refused(main, *own, *data, *out)


def test_a_resumed_run_is_bit_identical(dataset, tmp_path):
    data = ("--dataset", "levir", "--data", dataset, "--preset", "planner", "--stage", "vae")
    train(tmp_path / "whole", "--steps 2 --save-every 1", *data)
    train(tmp_path / "broken", "--steps 1", *data)
    train(tmp_path / "broken", "--steps 2", *data)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_only_a_planner_model_is_adapted(dataset, small_folder, tmp_path, refused):
    site = next((dataset / "train" / "B").iterdir())
    line = refused(main, "--from", small_folder, "--site", site, "--out", tmp_path / "run")
    assert "planner preset" in line


class Obedient:
    """A model that paints each kind in its class's grey, and then `spills` over what is near."""

    def __init__(self, spills):
        self.spills = spills

    def predict(self, site, seed, background, roof=None, **plan):
        pixels = np.array(site)
        for keyword, mask in plan.items():
            label = list(trials.masks_of(pixels[..., 0])).index(keyword)
            pixels[grown(np.array(mask), self.spills)] = (
                roof and ImageColor.getrgb(roof) or GREYS[label]
            )
        return Image.fromarray(pixels)


class Greys:
    def label(self, photo):
        return abs(photo[..., :1].astype(int) - GREYS).argmin(axis=-1)


@pytest.mark.parametrize("careful", [True, False])
def test_the_trials_tell_a_careful_model_from_a_careless_one(careful):
    cover = np.zeros((256, 512), np.uint8)
    cover[22:46, 6:28], cover[22:46, 36:58] = BUILDING, BUILDING
    photo = Photo(np.dstack([GREYS[cover]] * 3), cover)
    found = trials.Trials(Obedient(spills=0 if careful else 20), Greys())
    found.neighbours(photo._replace(pixels=photo.pixels // 2))
    if not careful:
        found.predictor.predict = lambda site, **plan: site
    for trial in (found.on_open_land, found.clearing, found.roof_colours):
        trial(photo)
    shares = {name: np.concatenate(parts).mean() for name, parts in found.shares.items()}
    assert shares.pop("neighbours within 5 m damaged") == (not careful)
    assert len(shares) == 4 and set(shares.values()) == {careful}
    assert (max(found.colour_errors) == 0) == careful


def test_a_verge_takes_free_or_cleared_land_and_no_other():
    masks = {kind: np.zeros((20, 40), bool) for kind in ("street", "building", "trees", "clear")}
    masks["street"][:10] = True
    masks["building"][10:, :10], masks["trees"][10:, 10:20], masks["clear"][10:, 20:30] = [True] * 3
    region = np.ones((20, 40), bool)
    region[10:, 35:] = False
    shown = survey.with_verges(Plan(masks), region).built
    expected = masks["street"].copy()
    expected[10:12, 20:35] = True
    assert np.array_equal(shown["street"], expected)
    expected = masks["trees"].copy()
    expected[12:, 20] = True  # the street's verge wins where the two meet
    assert np.array_equal(shown["trees"], expected)
