"""Full size, through the converter, against the authors' network (see parity/README.md)."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from tests.parity import synth
from tests.parity.cases import EXPECTED, TIME, error, inputs
from tests.standins import PARITY
from tests.test_equations import NO, YES
from updiff import config, diffusion
from updiff.inference import kernels
from updiff.io import weights
from updiff.methods import assembly
from updiff.model import is_trained
from updiff.text import PROMPTS, tokenize
from weights_convert import convert, names

pytestmark = pytest.mark.full

u = synth.uniform


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    """Their checkpoint, and the one part of Stable Diffusion that it lacks."""
    folder = tmp_path_factory.mktemp("authors")
    rows = (PARITY / "sd_v1.tsv").read_text().splitlines()
    (folder / "text.tsv").write_text("\n".join(row for row in rows if row.startswith("cond_")))
    save_file(synth.state_dict(folder / "text.tsv"), folder / "sd.safetensors")
    entries = {"model": "updiff_model_512.tsv", "autoencoder": "updiff_autoencoder.tsv"}
    torch.save({k: synth.state_dict(PARITY / v) for k, v in entries.items()}, folder / "512.pth")
    stored = torch.load(folder / "512.pth", mmap=True)
    position = "position_net.pos_embedding"  # the one difference between the two manifests
    stored["model"][position] = synth.weight(position, (1, 16, 768))
    torch.save(stored, folder / "256.pth")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=[512, 256])
def folder(request, authors):
    out, path = authors / "model", authors / f"{request.param}.pth"
    convert.convert(str(authors / "sd.safetensors"), out, config.PAPER, path)
    path.unlink()
    yield out
    shutil.rmtree(out)


@pytest.fixture
def model(folder):
    model = assembly.read_model(folder)
    model.prompts = torch.cat([u(name, (1, 77, 768)) for name in ("context", "empty_context")])
    return model


def test_text(folder):
    assert torch.equal(tokenize(PROMPTS), EXPECTED["text.ids"])
    assert error(assembly.read_model(folder).prompts, EXPECTED["text.embedding"]) < 1e-4


def test_autoencoder(model):
    pre, _, z = inputs(128)
    assert error(model.vae.encoder(pre), EXPECTED["vae.moments"]) < 1e-4
    assert error(model.vae.decode(0.18215 * z), EXPECTED["vae.decoded"]) < 1e-4


def test_layout_and_eps(model):
    px = model.config.tile
    pre, change, z = inputs(px)
    for name, tensor in model.layout(pre, change, NO)._asdict().items():
        assert error(tensor, EXPECTED[f"{px}.layout_{name}"]) < 1e-4
    for name, side in (("eps", NO), ("eps_unconditional", YES)):
        eps = model.eps(z, TIME, model.condition(pre, change, side, side))
        assert error(eps, EXPECTED[f"{px}.{name}"]) < 1e-4


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_the_fast_guided_step(model, dtype, tolerance):
    px = model.config.tile
    pre, change, z = inputs(px)
    model = kernels.for_inference(model, torch.device("cpu"), dtype)
    with torch.inference_mode():
        guided = model.guided(pre.to(dtype), change.to(dtype), 2)(z, 481)
    expected = 2 * EXPECTED[f"{px}.eps"] - EXPECTED[f"{px}.eps_unconditional"]
    assert error(guided, expected) < tolerance


def test_sizes_loss_and_gradients(model):
    parameters = {k: p for k, p in model.named_parameters() if not k.startswith("vae.")}
    trained = [p.requires_grad_() for k, p in parameters.items() if is_trained(k, model.config)]
    if model.config.tile == 512:
        assert sum(p.numel() for p in parameters.values()) == 1_090_872_843
        assert sum(p.numel() for p in trained) == 231_363_399
        return
    (pre, change, z), noise = inputs(256), 3**0.5 * u("noise", (1, 4, 32, 32))
    assert error(diffusion.add_noise(z, TIME, noise), EXPECTED["256.z_t"]) < 1e-4
    loss = model.loss(z, TIME, noise, model.condition(pre, change, NO, NO))
    assert error(loss, EXPECTED["256.loss"]) < 1e-4
    loss.backward()
    gradients = weights.under("256.grad.", EXPECTED)
    assert len(gradients) == 6
    for key, expected in gradients.items():
        assert error(parameters[names.rename(key, names.UNET)].grad, expected) < 1e-3, key


def test_every_tensor_of_an_official_checkpoint_has_its_place(monkeypatch):
    rows = (line.split("\t") for line in (PARITY / "sd_v1.tsv").read_text().splitlines())
    stored = {k: torch.empty([int(n) for n in s.split(",")], device="meta") for k, s in rows}
    monkeypatch.setattr(convert.sources, "read_file", lambda path: stored)
    unet, vae = convert.read_unet("sd", config.PAPER), convert.read_vae("sd", config.PAPER.vae)
    assert len(unet) + len(vae) == sum(not name.startswith("cond_") for name in stored)


@torch.no_grad()
def test_the_real_autoencoder_matches_diffusers():
    from diffusers import AutoencoderKL

    from updiff.vae import SCALE, Autoencoder

    theirs, ours = AutoencoderKL.from_pretrained(config.SD_VAE), Autoencoder(config.PAPER.vae)
    ours.load_state_dict(convert.read_vae(config.SD_VAE, config.PAPER.vae))
    image, _, z = inputs(128)
    assert error(ours.encoder(image), theirs.encode(image).latent_dist.parameters) < 1e-4
    assert error(ours.decode(SCALE * z), theirs.decode(z).sample) < 1e-4


@torch.no_grad()
def test_a_diffusers_unet_is_unchanged_by_conversion(tmp_path):
    from diffusers import AutoencoderKL, UNet2DConditionModel

    theirs = UNet2DConditionModel(cross_attention_dim=768)
    theirs.save_pretrained(tmp_path / "unet")
    AutoencoderKL.from_pretrained(config.SD_VAE).save_pretrained(tmp_path / "vae")  # newer names
    settings = replace(config.PAPER, tile=128)
    tensors = convert.read_unet(str(tmp_path), settings)
    tensors |= convert.untrained(settings, tensors[convert.FIRST_CONV], seed=0)
    tensors |= weights.prefixed("vae.", convert.read_vae(str(tmp_path), settings.vae))
    ours = assembly.assemble(settings, tensors | {"prompts": u("context", (2, 77, 768))}, "")
    pre, change, z = inputs(128)
    eps = ours.eps(z, TIME, ours.condition(pre, change, NO, NO))
    assert error(eps, theirs(z, TIME, ours.prompts[:1]).sample) < 1e-4
    shutil.rmtree(tmp_path)
