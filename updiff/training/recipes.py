"""What each method trains, on what and for how long."""

import math
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from updiff import checkpoint, weights
from updiff.checkpoint import Manifest
from updiff.config import SD_14, Config, Settings, preset
from updiff.data import Scene
from updiff.decoder import LightDecoder
from updiff.errors import InputError
from updiff.evaluation.dminet import DMINet
from updiff.layers import start_as_identity, zeroed
from updiff.model import UPDiff
from updiff.perceptual import load_lpips
from updiff.ranks import Ranks
from updiff.training.bank import Bank
from updiff.training.detection import Detection, detection_examples
from updiff.training.finish import Finish
from updiff.training.stages import Denoising, Reconstruction, paper_examples
from updiff.training.task import Examples, Recipe, Task
from weights_convert.convert import convert

PAPER = Recipe(steps=100_000, batch=8, micro_batch=2, save_every=2000, lr=5e-5, warmup=10_000)
SMALL = Recipe(10_000, 16, 16, 1000, 2e-3, 100, (0.9, 0.99), muon=True, ema=0.998, half=True)
RECIPES = {
    ("paper", "vae"): replace(PAPER, steps=20_000, batch=4, micro_batch=1),
    ("paper", "diffusion"): PAPER,
    ("paper", "dminet"): replace(SMALL, steps=20_000, batch=8, lr=1e-3, ema=0.995),
    ("small", "decoder"): replace(SMALL, batch=8, lr=1.2e-3, betas=(0.5, 0.99), ema=0.995),
    ("small", "diffusion"): SMALL,
    ("small", "dminet"): replace(SMALL, steps=1000, batch=8, lr=1e-3, ema=0.99, save_every=250),
}
DECODER_CROP = 96


@dataclass(frozen=True)
class Options:
    """The command line of train.py, which explains each of these."""

    dataset: str
    out: Path
    data: Path | None = None
    method: str = "updiff"
    preset: str = "paper"
    stage: str | None = None
    sd: str | None = None
    steps: int | None = None
    minutes: float = math.inf
    budget: float = math.inf
    save_every: int | None = None
    seed: int = 0
    batch: int | None = None
    lr: float | None = None
    micro_batch: int | None = None
    checkpointing: bool | None = None
    views: int = 2048


class Course:
    """One method's training. Each of its stages trains one part of the model."""

    config: Settings
    parts: dict[str, str]  # by stage, in order
    builds_on: dict[str, str] = {}  # a part, and the one whose output it learns to read

    def __init__(self, options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
        self.options, self.ranks, self.dtype = options, ranks, dtype
        self.config = preset(options.preset, options.dataset)
        self.banks: list[Bank] = []

    def start(self) -> None:
        """Give a new run's folder its config."""
        Manifest(self.options.method, asdict(self.config)).write(self.options.out)

    def recipe(self, part: str) -> Recipe:
        return RECIPES[self.options.preset, part]

    def task(self, part: str) -> Task:
        raise NotImplementedError

    def crop(self, part: str) -> tuple[int, float]:
        """The side of a small example, and the share of them that are placed on a change."""
        return self.config.tile, 0.9

    def examples(self, part: str, splits: list[list[Scene]]) -> list[Examples]:
        """For training and, if there is a val split, for validation."""
        seed, count = self.options.seed, self.options.views
        if self.options.preset == "paper":
            return [paper_examples(scenes, self.config, seed) for scenes in splits]
        self.banks = self.banks or [
            Bank(scenes, size, self.config, self.ranks, self.dtype)
            for scenes, size in zip(splits, (count, min(math.ceil(count / 8), 64)), strict=False)
        ]
        return [bank.examples(*self.crop(part), seed) for bank in self.banks]


class PaperCourse(Course):
    config: Config
    parts = {"vae": "vae", "diffusion": "diffusion"}
    builds_on = {"diffusion": "vae"}

    def start(self) -> None:
        """The folder starts as Stable Diffusion."""
        out = self.options.out
        source, scratch = self.options.sd or SD_14, out / ".partial-conversion"
        if (Path(source) / "frozen.safetensors").exists():  # converted already
            if checkpoint.read_config(Path(source)).tile != self.config.tile:
                raise InputError(f"{source}: was converted for the other --dataset")
            shutil.copytree(source, scratch, ignore=shutil.ignore_patterns("training"))
        else:
            self.ranks.say(f"Converting {source}")
            convert(source, scratch, self.config, seed=self.options.seed)
        for name in (*(path.name for path in scratch.glob("*.safetensors")), "config.json"):
            (scratch / name).replace(out / name)
        shutil.rmtree(scratch)

    def task(self, part: str) -> Task:
        model = checkpoint.read_model(self.options.out)
        return Reconstruction(model.vae, load_lpips()) if part == "vae" else Denoising(model)


class SmallCourse(Course):
    config: Config
    parts = {"vae": "decoder", "diffusion": "diffusion"}

    def __init__(self, options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
        super().__init__(options, ranks, dtype)
        if options.sd:
            self.config = replace(self.config, vae=replace(self.config.vae, source=options.sd))

    def crop(self, part: str) -> tuple[int, float]:
        return (DECODER_CROP, 0.9) if part == "decoder" else (self.config.tile, 0.5)

    def task(self, part: str) -> Task:
        if part == "decoder":
            return Finish(LightDecoder(self.config.decoder_widths))
        out = self.options.out
        tensors = from_scratch(self.config) | Manifest.read(out, "updiff").tensors(out)
        return Denoising(checkpoint.assemble(self.config, tensors, out))


def from_scratch(config: Config) -> weights.Tensors:
    """A small denoiser's first weights."""
    model = UPDiff(config)
    start_as_identity(model.unet)
    zeroed(model.unet.conv_out)
    return {k: v for k, v in model.state_dict().items() if k.startswith(("unet.", "layout."))}


class JudgeCourse(Course):
    parts = {"dminet": "dminet"}

    def start(self) -> None:
        scale = {name: getattr(self.config, name) for name in ("pixel_size", "raw_scene", "tile")}
        Manifest("dminet", scale).write(self.options.out)

    def task(self, part: str) -> Task:
        return Detection(DMINet(pretrained=True))

    def examples(self, part: str, splits: list[list[Scene]]) -> list[Examples]:
        return [detection_examples(scenes, self.config, self.options.seed) for scenes in splits]
