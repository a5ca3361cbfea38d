"""The one table of training: for each method and preset, its stages in order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

from updiff.baselines import ddpm, ddpm_cd, spade, unet, vq
from updiff.baselines.base import BaselineConfig, Regression
from updiff.baselines.networks import NETWORKS
from updiff.config import SD_14, Config, Settings
from updiff.errors import InputError
from updiff.evaluation.dminet import DMINet
from updiff.evaluation.perceptual import load_lpips
from updiff.io import weights
from updiff.io.models import Manifest, copy_model
from updiff.methods import planner
from updiff.methods.assembly import assemble, read_model
from updiff.planner.losses import Distilling, Encoding, Labelling, PlanDenoising
from updiff.small.dataset import CachedViews
from updiff.small.losses import Decoding, SmallDenoising
from updiff.small.model import SmallUPDiff
from updiff.training.data import Dataset, paper_examples
from updiff.training.detection import Detection, detection_examples
from updiff.training.losses import Denoising, Reconstruction
from updiff.training.optim import Hyperparameters
from updiff.training.run import Options, Run
from updiff.training.stage import Method, Stage, updiff_config
from updiff.training.task import Task
from weights_convert.convert import convert


def start_from_model(run: Run, source: Path | None = None) -> None:
    source = source or Path(str(run.options.start))
    manifest = Manifest.read(source, run.options.method)
    settings = manifest.model
    if settings.get("tile", run.config.tile) != run.config.tile:
        raise InputError(f"{source}: was made for another --dataset or --preset")
    copy_model(source, run.options.out, run.options.method)
    scale = {k: getattr(run.config, k) for k in ("pixel_size", "raw_scene") if k in settings}
    replace(manifest, model=settings | scale).write(run.options.out)


def start_from_stable_diffusion(run: Run) -> None:
    source = run.options.sd or SD_14
    if (Path(source) / "frozen.safetensors").exists():  # converted already
        start_from_model(run, Path(source))
    else:
        run.ranks.say(f"Converting {source}")
        convert(source, run.options.out, cast(Config, run.config), seed=run.options.seed)


def write_scale(run: Run) -> None:
    scale = {name: getattr(run.config, name) for name in ("pixel_size", "raw_scene", "tile")}
    Manifest("dminet", scale).write(run.options.out)


def whole_scenes(run: Run) -> list[Dataset]:
    return [paper_examples(scenes, run.config, run.options.seed) for scenes in run.splits]


@lru_cache(maxsize=1)  # a run's stages share them
def cached_views(run: Run) -> list[CachedViews]:
    counts = run.options.views, min(math.ceil(run.options.views / 8), 64)
    pairs = zip(run.splits, counts, strict=False)
    return [CachedViews(*pair, run.config, run.ranks.device, run.dtype) for pair in pairs]


def crops(run: Run, size: int = 0, on_change: float = 0.9) -> list[Dataset]:
    """Of `size` pixels or a tile. The share `on_change` of them is placed on a change."""
    size = size or run.config.tile
    return [views.examples(size, on_change, run.options.seed) for views in cached_views(run)]


decoder_crops, denoiser_crops = partial(crops, size=96), partial(crops, on_change=0.5)


def real_pairs(run: Run) -> list[Dataset]:
    return [detection_examples(scenes, run.config, run.options.seed) for scenes in run.splits]


def reconstruction(run: Run) -> Task:
    return Reconstruction(read_model(run.options.out).vae, load_lpips())


def denoising(run: Run) -> Task:
    return Denoising(read_model(run.options.out))


def decoding(run: Run) -> Task:
    return Decoding(cast(Config, run.config))


def small_denoising(run: Run) -> Task:
    out, config = run.options.out, cast(Config, run.config)
    tensors = SmallUPDiff(config).first_weights() | Manifest.read(out, "updiff").tensors(out)
    return SmallDenoising(assemble(config, tensors, out))


def distilling(run: Run) -> Task:
    """A CPU learns more from many small squares than from a few whole tiles."""
    judged = 96 if run.ranks.device.type == "cpu" else run.config.tile
    return Distilling(planner.model(run, "encoder", "diffusion"), judged)


def judge(hyper: Hyperparameters) -> Method:
    stage = Stage(
        "dminet", "dminet", lambda run: Detection(DMINet(pretrained=True)), real_pairs, hyper
    )
    return Method([stage], start=write_scale)


@dataclass(frozen=True)
class BaselineTask:
    loss: Callable[[Any], Task]
    earlier: str | None  # a part that must be trained already

    def __call__(self, run: Run) -> Task:
        out, name = run.options.out, run.options.method
        model = NETWORKS[name].build(cast(BaselineConfig, run.config))
        if self.earlier:
            Manifest.read(out, name).require([self.earlier], out)
            trained = weights.read(out / f"{self.earlier}.safetensors")
            model.load_state_dict(model.state_dict() | trained)
        return self.loss(model)


def baseline(
    name: str, paper: Hyperparameters, small: Hyperparameters, **losses: Callable[[Any], Task]
) -> dict[tuple[str, str], Method]:
    """Its rows for both presets, from the loss of each part. Each part builds on the last."""

    def config(options: Options) -> Settings:
        return NETWORKS[name].config(options.preset, like=updiff_config(options))

    def method(data: Callable[[Run], list[Dataset]], hyper: Hyperparameters) -> Method:
        stages, earlier = [], None
        for part, loss in losses.items():
            task = BaselineTask(loss, earlier)
            stages.append(Stage(part, part, task, data, hyper, earlier))
            earlier = part
        return Method(stages, config)

    return {(name, "paper"): method(whole_scenes, paper), (name, "small"): method(crops, small)}


PAPER = Hyperparameters(100_000, batch=8, micro_batch=2, save_every=2000, lr=5e-5, warmup=10_000)
PAPER_VAE = replace(PAPER, steps=20_000, batch=4, micro_batch=1)
SMALL = Hyperparameters(
    10_000, 16, 16, 1000, 2e-3, 100, (0.9, 0.99), muon=True, ema=0.998, half=True
)
SMALL_DECODER = replace(SMALL, batch=8, lr=1.2e-3, betas=(0.5, 0.99), ema=0.995)
JUDGE = replace(SMALL, steps=20_000, batch=8, lr=1e-3, ema=0.995)
RIVAL = replace(PAPER, micro_batch=1, lr=1e-4, warmup=1000, ema=0.999)
SMALL_RIVAL = replace(SMALL, batch=8, micro_batch=8, ema=0.995)
GAN = replace(RIVAL, betas=(0.5, 0.9))
SMALL_GAN = replace(SMALL_DECODER, batch=4, micro_batch=4, ema=0.99)
LIGHT = replace(SMALL, batch=48, micro_batch=64, lr=1e-3, decay=0.5, static=True, save_every=2000)

AGAINST_A_CRITIC: dict[str, Any] = {"betas": (0.5, 0.99), "momentum": 0.7, "critic_gain": 3}

ENCODER = Stage(
    "vae",
    "encoder",
    lambda run: Encoding(planner.model(run)),
    partial(planner.plans, turned=0.25),
    replace(LIGHT, steps=3000, ema=0.99),
)
DENOISER = Stage(
    "diffusion",
    "diffusion",
    lambda run: PlanDenoising(planner.model(run, "encoder")),
    partial(planner.plans, turned=0.75),
    replace(LIGHT, steps=10_000, batch=128, micro_batch=128, lr=1.5e-3, decay=0.15),
    builds_on="encoder",
)
STUDENT = Stage(
    "decoder",
    "student",
    distilling,
    partial(planner.plans, turned=0.25),
    replace(LIGHT, steps=20_000, batch=32, lr=5e-4, decay=0.3, **AGAINST_A_CRITIC),
)
COVER = Stage(
    "cover", "cover", lambda run: Labelling(), planner.covers, replace(LIGHT, batch=64, ema=0.995)
)
# The planner preset with --from: short, and gentle enough for a few photographs on a CPU.
ADAPTING = Method(
    [
        replace(DENOISER, hyper=replace(DENOISER.hyper, steps=600, batch=8, lr=4e-4, warmup=30)),
        replace(
            STUDENT,
            hyper=replace(STUDENT.hyper, steps=450, batch=4, lr=2e-4, warmup=30, critic_gain=6),
        ),
    ],
    planner.config_of_origin,
    planner.start,
    pretrained=True,
)

METHODS: dict[tuple[str, str], Method] = {
    ("updiff", "paper"): Method(
        [
            Stage("vae", "vae", reconstruction, whole_scenes, PAPER_VAE, gib=9.1),
            Stage(
                "diffusion", "diffusion", denoising, whole_scenes, PAPER, builds_on="vae", gib=8.8
            ),
        ],
        start=start_from_stable_diffusion,
        pretrained=True,
    ),
    ("updiff", "small"): Method(
        [
            Stage("vae", "decoder", decoding, decoder_crops, SMALL_DECODER),
            Stage("diffusion", "diffusion", small_denoising, denoiser_crops, SMALL),
        ]
    ),
    ("updiff", "planner"): Method([ENCODER, DENOISER, STUDENT], start=planner.start),
    ("cover", "planner"): Method([COVER], start=planner.start_cover),
    ("dminet", "paper"): judge(JUDGE),
    ("dminet", "small"): judge(replace(JUDGE, steps=1000, ema=0.99, save_every=250)),
    **baseline("unet", RIVAL, SMALL_RIVAL, generator=Regression),
    **baseline("unet++", RIVAL, SMALL_RIVAL, generator=unet.DeepSupervision),
    **baseline("spade", GAN, SMALL_GAN, generator=spade.SPADETraining),
    **baseline("vqvae", RIVAL, SMALL_RIVAL, generator=vq.VQVAETraining),
    **baseline("vqgan", GAN, replace(SMALL_GAN, lr=4e-4), generator=vq.VQGANTraining),
    **baseline(
        "ddpm", RIVAL, replace(SMALL_RIVAL, lr=4e-3, ema=0.998), diffusion=ddpm.DDPMTraining
    ),
    **baseline(
        "ddpm-cd", RIVAL, SMALL_RIVAL, backbone=ddpm_cd.BackboneTraining, head=ddpm_cd.HeadTraining
    ),
}


def method_of(options: Options) -> Method:
    if (options.method, options.preset) not in METHODS:
        raise InputError(f"{options.method} has no {options.preset} preset")
    method = METHODS[options.method, options.preset]
    if not options.start:
        return method
    if (options.method, options.preset) == ("updiff", "planner"):
        return ADAPTING
    return replace(method, start=start_from_model, pretrained=True)
