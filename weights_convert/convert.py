"""Renaming, checking and writing. One part is open at a time, which bounds the memory."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import torch
import torch.nn.functional as F

from updiff.config import LATENT_CHANNELS, LAYOUT_STRIDE, Config, VAEConfig, preset
from updiff.errors import InputError
from updiff.io import weights
from updiff.io.models import Manifest
from updiff.io.weights import Tensors
from updiff.layout import GatedCrossAttention, LayoutEncoder
from updiff.model import UPDiff, is_trained
from updiff.text import PROMPTS, TextEncoder, tokenize
from updiff.vae import Autoencoder
from weights_convert import names, sources

FIRST_CONV = "unet.conv_in.weight"


def adopt(stored: Tensors, rules: names.Rules, expected: Tensors, where: Path) -> Tensors:
    """`stored` under our names. Every tensor must have a place, and every place a tensor."""
    aliases = {names.rename(name, rules): name for name in stored}
    renamed = {ours: stored[theirs] for ours, theirs in aliases.items()}
    for name, tensor in renamed.items():
        if name in expected and expected[name].ndim == 2 and tensor.shape[2:] == (1, 1):
            renamed[name] = tensor[:, :, 0, 0]  # a 1×1 convolution is our linear layer
    if missing := [name for name in expected if name not in renamed]:
        aliases[missing[0]] = names.their_name(missing[0], aliases, rules)
    weights.check(renamed, expected, where, aliases)
    return renamed


def vae_shapes(config: VAEConfig) -> Tensors:
    return weights.skeleton(Autoencoder, config).state_dict()


def read_vae(source: str, config: VAEConfig) -> Tensors:
    stored, path = sources.read_part(source, "vae")
    return adopt(stored, names.VAE, vae_shapes(config), path)


def read_unet(source: str, config: Config) -> Tensors:
    """Stable Diffusion's own UNet: all that is frozen, and the first convolution's four inputs."""
    shapes = weights.skeleton(UPDiff, config).state_dict()
    expected = {
        k: v for k, v in shapes.items() if k.startswith("unet.") and not is_trained(k, config)
    }
    expected[FIRST_CONV] = shapes[FIRST_CONV][:, :LATENT_CHANNELS]
    stored, path = sources.read_part(source, "unet")
    return adopt(stored, names.UNET, expected, path)


@torch.no_grad()
def embed_prompts(source: str, width: int) -> torch.Tensor:
    encoder = weights.skeleton(TextEncoder, width)
    stored, path = sources.read_part(source, "text_encoder")
    encoder.load_state_dict(adopt(stored, names.TEXT, encoder.state_dict(), path), assign=True)
    return encoder.float()(tokenize(PROMPTS))


def untrained(config: Config, first_conv: torch.Tensor, seed: int) -> Tensors:
    """The weights that stage 2 starts from. With them, the model is exactly Stable Diffusion."""
    torch.manual_seed(seed)
    layout = LayoutEncoder(config)
    if config.layout.pretrained:
        stored = weights.imagenet(config.layout.pretrained)
        layout.convnext.load_state_dict({k: v for k, v in stored.items() if "head." not in k})
    tensors = weights.prefixed("layout.", layout.state_dict())
    model = weights.skeleton(UPDiff, config)
    for name, module in model.named_modules():
        if isinstance(module, GatedCrossAttention):
            sizes = (config.unet.heads, config.layout.widths[-1], config.unet.expansion)
            fresh = GatedCrossAttention(len(module.norm.weight), *sizes)
            tensors |= weights.prefixed(f"{name}.", fresh.state_dict())
    tensors |= {k: torch.zeros(v.shape) for k, v in model.named_parameters() if "layout_proj" in k}
    tensors[FIRST_CONV] = F.pad(first_conv.float(), (0, 0, 0, 0, 0, config.layout.hint_widths[-1]))
    return tensors


def write_from_sd(sd: str, config: Config, folder: Path, seed: int) -> None:
    prompts = embed_prompts(sd, config.unet.text_width)
    weights.write(weights.prefixed("vae.", read_vae(sd, config.vae)), folder / "vae.safetensors")
    unet = read_unet(sd, config)
    first_conv = unet.pop(FIRST_CONV).clone()
    weights.write(unet | {"prompts": prompts}, folder / "frozen.safetensors")
    del unet
    weights.write(untrained(config, first_conv, seed), folder / "diffusion.safetensors")


def write_from_authors(sd: str, path: Path, folder: Path) -> Config:
    """Their checkpoint has all but the text encoder. Its token count tells LEVIR from SYSU."""
    stored = sources.read_file(path)
    if not all(isinstance(stored.get(entry), dict) for entry in ("model", "autoencoder")):
        raise InputError(f"{path}: not an authors' checkpoint (no `model` and `autoencoder`)")
    position = stored["model"].get("position_net.pos_embedding", torch.empty(0))
    sysu = preset("paper", "sysu")
    is_sysu = position.shape[1:2] == ((sysu.tile // LAYOUT_STRIDE) ** 2,)
    config = sysu if is_sysu else preset("paper", "levir")
    shapes = weights.skeleton(UPDiff, config).state_dict()
    expected = {k: v for k, v in shapes.items() if k.startswith(("unet.", "layout."))}
    frozen = adopt(stored["model"], names.UNET, expected, path)
    trained = {name: frozen.pop(name) for name in expected if is_trained(name, config)}
    vae = adopt(stored["autoencoder"], names.VAE, vae_shapes(config.vae), path)
    frozen["prompts"] = embed_prompts(sd, config.unet.text_width)
    weights.write(frozen, folder / "frozen.safetensors")
    weights.write(trained, folder / "diffusion.safetensors")
    weights.write(weights.prefixed("vae.", vae), folder / "vae.safetensors")
    return config


def convert(sd: str, out: Path, config: Config, authors: Path | None = None, seed: int = 0) -> None:
    """Write the model folder `out`, whole or not at all."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: already exists; name a new folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        folder = Path(scratch) / "model"
        if authors:
            config = write_from_authors(sd, authors, folder)
        else:
            write_from_sd(sd, config, folder, seed)
        Manifest("updiff", asdict(config), ("diffusion", "frozen", "vae")).write(folder)
        if out.exists():
            out.rmdir()
        folder.rename(out)
