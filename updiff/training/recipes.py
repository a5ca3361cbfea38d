"""What each preset trains, on what and for how long."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from updiff import checkpoint, data, weights
from updiff.checkpoint import Manifest
from updiff.config import SD_14, Config, preset
from updiff.decoder import LightDecoder
from updiff.errors import InputError
from updiff.evaluation.dminet import DMINet
from updiff.layers import ResBlock, zeroed
from updiff.model import UPDiff
from updiff.perceptual import load_lpips
from updiff.ranks import Ranks
from updiff.training.bank import Bank
from updiff.training.detection import Detection, detection_examples
from updiff.training.fetch import fetch
from updiff.training.finish import Finish
from updiff.training.loop import Trainer
from updiff.training.run import Stage, claimed
from updiff.training.stages import Denoising, Reconstruction, paper_examples, use_checkpointing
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
    save_every: int | None = None
    seed: int = 0
    batch: int | None = None
    lr: float | None = None
    micro_batch: int | None = None
    checkpointing: bool | None = None
    views: int = 2048


def from_scratch(config: Config) -> weights.Tensors:
    """A small denoiser's first weights. Each residual block starts as the identity."""
    model = UPDiff(config)
    for module in model.unet.modules():
        if isinstance(module, ResBlock):
            zeroed(module.conv2)
    zeroed(model.unet.conv_out)
    return {k: v for k, v in model.state_dict().items() if k.startswith(("unet.", "layout."))}


def check_scenes(scenes: list[data.Scene], ranks: Ranks) -> None:
    """Read everything once, to find now what would otherwise stop the run hours later."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda index: len(scenes[index].read()), ranks.share(range(len(scenes)))))


class Run:
    def __init__(self, options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
        self.options, self.ranks, self.dtype = options, ranks, dtype
        self.config = preset(options.preset, options.dataset)
        if options.sd and self.config.vae.source:
            self.config = replace(self.config, vae=replace(self.config.vae, source=options.sd))
        root = options.data or fetch(options.dataset)
        self.splits = [data.find_scenes(root, "train")]
        try:
            self.splits.append(data.find_scenes(root, "val"))
        except data.NoSuchSplit:
            ranks.say(f"{root} has no val split, so there will be no validation or previews")
        for scenes in self.splits:
            check_scenes(scenes, ranks)
        ranks.wait()
        self.banks: list[Bank] = []

    def identity(self) -> dict[str, object]:
        """What must be the same for a second command to carry this run on."""
        names = ("method", "preset", "dataset", "sd", "seed", "batch", "views")
        chosen = {name: getattr(self.options, name) for name in names}
        return chosen | {"data": data.fingerprint(self.splits[0])}

    def start_model(self) -> None:
        """Give a new run's folder its config and, for the paper's preset, Stable Diffusion."""
        options, out = self.options, self.options.out
        if options.method == "dminet":
            scale = {"pixel_size": self.config.pixel_size, "raw_scene": self.config.raw_scene}
            Manifest("dminet", scale | {"tile": self.config.tile}).write(out)
        elif options.preset == "small":
            Manifest("updiff", asdict(self.config)).write(out)
        else:
            source, scratch = options.sd or SD_14, out / ".partial-conversion"
            if (Path(source) / "frozen.safetensors").exists():  # converted already
                if checkpoint.read_config(Path(source)).tile != self.config.tile:
                    raise InputError(f"{source}: was converted for the other --dataset")
                shutil.copytree(source, scratch, ignore=shutil.ignore_patterns("training"))
            else:
                self.ranks.say(f"Converting {source}")
                convert(source, scratch, self.config, seed=options.seed)
            for name in (*(path.name for path in scratch.glob("*.safetensors")), "config.json"):
                (scratch / name).replace(out / name)
            shutil.rmtree(scratch)

    def task(self, part: str) -> Task:
        torch.manual_seed(self.options.seed)
        out, config = self.options.out, self.config
        if part == "dminet":
            return Detection(DMINet(pretrained=True))
        if part == "decoder":
            return Finish(LightDecoder(config.decoder_widths))
        if part == "vae":
            return Reconstruction(checkpoint.read_model(out).vae, load_lpips())
        tensors = from_scratch(config) if self.options.preset == "small" else {}
        tensors |= Manifest.read(out, "updiff").tensors(out)
        return Denoising(checkpoint.assemble(config, tensors, out))

    def examples(self, part: str) -> list[Examples]:
        """For training and, if there is a val split, for validation."""
        config, seed, count = self.config, self.options.seed, self.options.views
        if part == "dminet":
            return [detection_examples(scenes, config, seed) for scenes in self.splits]
        if self.options.preset == "paper":
            return [paper_examples(scenes, config, seed) for scenes in self.splits]
        self.banks = self.banks or [
            Bank(scenes, size, config.vae, self.ranks, self.dtype)
            for scenes, size in zip(self.splits, (count, min(count, 64)), strict=False)
        ]
        size, on_change = (DECODER_CROP, 0.9) if part == "decoder" else (config.tile, 0.5)
        return [bank.examples(size, on_change, seed) for bank in self.banks]

    def checkpoints_blocks(self) -> bool:
        if self.options.checkpointing is not None:
            return self.options.checkpointing
        device = self.ranks.device
        tight = device.type == "cuda" and torch.cuda.mem_get_info(device)[1] < 30 * 2**30
        return tight and self.options.preset == "paper"

    def train(self, part: str) -> None:
        options = self.options
        names = ("steps", "save_every", "batch", "lr", "micro_batch")
        chosen = {name: getattr(options, name) for name in names}
        recipe = replace(RECIPES[options.preset, part], **{k: v for k, v in chosen.items() if v})
        stage = Stage(options.out, options.method, part)
        if part == "vae" and Stage(options.out, options.method, "diffusion").saved_step():
            message = "vae: left as it is, because the diffusion stage has learnt its latents"
            if options.stage:
                raise InputError(f"{options.out}: {message}; name another --out")
            self.ranks.say(message)
            return
        train, *val = self.examples(part)
        task = self.task(part)
        if self.checkpoints_blocks():
            use_checkpointing(task)
        trainer = Trainer(task, recipe, self.ranks, self.dtype)
        trainer.fit(train, val[0] if val else None, stage, options.minutes)

    def parts(self) -> list[str]:
        if self.options.method == "dminet":
            return ["dminet"]
        stages = {
            "vae": "decoder" if self.config.decoder_widths else "vae",
            "diffusion": "diffusion",
        }
        return [part for stage, part in stages.items() if self.options.stage in (None, stage)]


def train(options: Options, ranks: Ranks, dtype: torch.dtype) -> None:
    run, started = Run(options, ranks, dtype), options.out / "config.json"
    with claimed(options.out, run.identity()) if ranks.leads else nullcontext():
        if ranks.leads and not started.exists():
            run.start_model()
        ranks.wait()
        if not started.exists():
            raise InputError(f"{options.out}: every node must see this folder; use a shared disk")
        for part in run.parts():
            run.train(part)
    ranks.say(f"The model is in {options.out}")
