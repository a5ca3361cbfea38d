"""Whether UP-Diff is right on this GPU, what training needs, and how it compares with the peer.

python -m benchmarks.gpu [--only parity|training|peer ...]

Nothing is downloaded: the networks are full size, with stand-in weights. The peer needs diffusers.
"""

import argparse
import gc
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from torch import nn

from benchmarks.common import ROOT, fill, now
from benchmarks.full_size import our_sampler, our_trainer, sampling_times, training_time
from tests.parity import synth
from tests.parity.cases import EXPECTED, TIME, error, inputs
from updiff import config
from updiff.common.devices import PRECISIONS, pick_device, pick_dtype
from updiff.common.ranks import Ranks
from updiff.evaluation.perceptual import load_lpips
from updiff.inference import kernels
from updiff.inference.predictor import Predictor
from updiff.io import weights
from updiff.methods import assembly, stages
from updiff.model import UPDiff
from updiff.training.loop import Trainer, use_checkpointing
from updiff.training.losses import Denoising, Reconstruction
from updiff.training.optim import Hyperparameters
from updiff.training.task import Task
from updiff.vae import Autoencoder
from weights_convert import convert, names

PARTS = ("parity", "training", "peer")
MAX_SKIPPED = 16  # steps; by then fp16's loss scale has fallen from 65,536 to 1


def require(holds: bool, report: str) -> str:
    if not holds:
        raise ValueError(report)
    return report


def within(bound: float, pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> str:
    worst = float(torch.tensor([error(*pair) for pair in pairs]).max())  # which keeps a NaN
    return require(worst < bound, f"relative error {worst:.1e}, bound {bound:.0e}")


@contextmanager
def no_tf32() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class Bench:
    def __init__(self, device: torch.device) -> None:
        self.device, self.failed, self.began = device, False, time.perf_counter()

    def row(self, title: str, measure: Callable[..., str], *arguments: object) -> None:
        try:
            result = measure(*arguments)
        except Exception as failure:
            traceback.print_exc(-4)
            result, self.failed = f"FAILED: {failure!r}", True
        print(f"[{time.perf_counter() - self.began:4.0f} s] {title:44}{result}", flush=True)

    def random(self, skeleton: nn.Module) -> nn.Module:
        for tensor in skeleton.to_empty(device=self.device).state_dict().values():
            fill(tensor)
        return skeleton.requires_grad_(False)

    @cached_property
    def model(self) -> UPDiff:
        return self.random(assembly.skeleton(config.PAPER))

    def synthetic(self, manifest: str, rules: names.Rules, shapes: weights.Tensors) -> dict:
        """The weights that the authors' network was given, under our names."""
        path = ROOT / "tests" / "parity" / manifest
        rows = dict(line.split("\t") for line in path.read_text().splitlines())

        def make(key: str) -> torch.Tensor:
            shape = tuple(int(n) for n in rows[key].split(",") if n)
            return synth.weight(key, shape).to(self.device)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            stored = dict(zip(rows, pool.map(make, rows), strict=True))
        return convert.adopt(stored, rules, shapes, path)

    def parity(self) -> None:
        """The checks of tests/test_parity.py that depend on the device, with the same bounds."""
        device, shapes = self.device, assembly.skeleton(config.PAPER).state_dict()
        ours = {k: v for k, v in shapes.items() if k.startswith(("unet.", "layout."))}
        tensors = self.synthetic("updiff_model_512.tsv", names.UNET, ours)
        vae = self.synthetic("updiff_autoencoder.tsv", names.VAE, weights.under("vae.", shapes))
        prompts = [synth.uniform(name, (1, 77, 768)) for name in ("context", "empty_context")]
        tensors |= weights.prefixed("vae.", vae) | {"prompts": torch.cat(prompts).to(device)}
        model, t = assembly.assemble(config.PAPER, tensors, "parity"), TIME.to(device)
        no, yes = torch.tensor([[False], [True]], device=device)

        def given(px: int) -> list[torch.Tensor]:
            return [x.to(device) for x in inputs(px)]

        def autoencoder() -> str:
            pre, _, z = given(128)
            made = {"moments": model.vae.encoder(pre), "decoded": model.vae.decode(0.18215 * z)}
            return within(1e-4, [(x, EXPECTED[f"vae.{name}"]) for name, x in made.items()])

        def denoiser() -> str:
            pre, change, z = given(512)
            made = weights.prefixed("layout_", model.layout(pre, change, no)._asdict())
            for name, side in (("eps", no), ("eps_unconditional", yes)):
                made[name] = model.eps(z, t, model.condition(pre, change, side, side))
            return within(1e-4, [(x, EXPECTED[f"512.{name}"]) for name, x in made.items()])

        def gradients() -> str:
            key = "position_net.pos_embedding"  # all that differs at 256 px
            position = {names.rename(key, names.UNET): synth.weight(key, (1, 16, 768)).to(device)}
            sysu = assembly.assemble(config.preset("paper", "sysu"), tensors | position, "parity")
            Denoising(sysu)  # marks what is trained
            (pre, change, z), noise = given(256), 3**0.5 * synth.uniform("noise", (1, 4, 32, 32))
            loss = sysu.loss(z, t, noise.to(device), sysu.condition(pre, change, no, no))
            loss.backward()
            pairs = [
                (sysu.get_parameter(names.rename(name, names.UNET)).grad, expected)
                for name, expected in weights.under("256.grad.", EXPECTED).items()
            ]
            return f"{within(1e-4, [(loss, EXPECTED['256.loss'])])}; {within(1e-3, pairs)}"

        def guided(dtype: torch.dtype) -> str:
            pre, change, z = given(512)
            with device:
                fast = assembly.assemble(config.PAPER, tensors, "parity")
                fast = kernels.for_inference(fast, device, dtype)
            with torch.inference_mode():
                eps = fast.guided(pre.to(dtype), change.to(dtype), 2)(z, int(TIME))
            expected = 2 * EXPECTED["512.eps"] - EXPECTED["512.eps_unconditional"]
            return within(1e-4 if dtype == torch.float32 else 0.05, [(eps, expected)])

        with no_tf32():
            self.row("parity: autoencoder", autoencoder)
            self.row("parity: layout and ε, 512 px", denoiser)
            self.row("parity: loss and gradients, 256 px", gradients)
            for name, dtype in PRECISIONS.items():
                self.row(f"parity: fast guided step, {name}", guided, dtype)

    def steps(self, task: Task, hyper: Hyperparameters, dtype: torch.dtype) -> str:
        gc.collect()  # the last row's optimiser
        task.zero_grad()
        trainer, cuda = Trainer(task, hyper, Ranks(self.device), dtype), self.device.type == "cuda"
        step, state = our_trainer(trainer, config.PAPER), trainer.state
        step()  # in which cuDNN tries its kernels, with all the memory that it can get
        while not state.updates() and state.step < MAX_SKIPPED:
            step()
        if cuda:
            torch.cuda.reset_peak_memory_stats(self.device)
        start, losses = now(self.device), torch.stack([step(), step()])
        seconds = (now(self.device) - start) / len(losses)
        peak = torch.cuda.max_memory_allocated(self.device) / 2**30 if cuda else float("nan")
        return require(
            bool(losses.isfinite().all()) and state.updates() > 0,
            f"{seconds:.3f} s a step of {hyper.batch} in parts of {hyper.micro_batch}, "
            f"{peak:.1f} GiB, loss {losses[-1]:.3f}, {state.updates()} of {state.step} updates",
        )

    def stage(self, name: str, task: Task, hyper: Hyperparameters) -> None:
        for checkpointing in ("", ", checkpointing"):
            if checkpointing:
                use_checkpointing(task)
            for precision in ("bf16", "fp16"):
                title = f"training: {name}, {precision}{checkpointing}"
                self.row(title, self.steps, task, hyper, PRECISIONS[precision])
        for module in task.modules():
            vars(module).pop("forward", None)  # without checkpointing again

    def training(self) -> None:
        with self.device:
            lpips = load_lpips(pretrained=False)
        vae = self.random(weights.skeleton(Autoencoder, config.PAPER.vae))
        self.stage("vae", Reconstruction(vae, lpips), stages.PAPER_VAE)
        del vae, lpips
        self.stage("diffusion", Denoising(self.model), stages.PAPER)

    def peer(self) -> None:
        """Both sides have the same size, batch, precision and cuDNN settings."""
        from benchmarks import peer

        device, dtype, size = self.device, pick_dtype(self.device), config.PAPER.tile
        hyper = replace(stages.PAPER, batch=stages.PAPER.micro_batch)

        def ratio(ours: float, theirs: float) -> str:
            return f"UP-Diff {ours:.4f} s, peer {theirs:.4f} s, {theirs / ours:.2f}× ({dtype})"

        def training() -> str:
            trainer = Trainer(Denoising(self.model), hyper, Ranks(device), dtype)
            ours = training_time(our_trainer(trainer, config.PAPER), device, 7)
            theirs = training_time(peer.trainer(device, dtype, size, hyper.batch), device, 7)
            return ratio(ours, theirs)

        def sampling() -> str:
            torch.backends.cudnn.benchmark = False  # as in sample.py
            with device:
                predictor = Predictor(self.model.requires_grad_(False), device, dtype)
            ours = sampling_times(our_sampler(predictor), device, 10)
            theirs = sampling_times(peer.sampler(device, dtype), device, 10)
            return ratio(ours["step"], theirs["step"])

        self.row(f"peer: training step of {hyper.batch}, {size} px", training)
        self.row(f"peer: guided step, {size} px", sampling)  # last: the model then cannot train


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args(arguments)
    bench = Bench(device := pick_device(args.device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}", flush=True)
    for part in PARTS:
        if part in args.only:
            bench.row(part, lambda run: run() or "done", getattr(bench, part))
    sys.exit(int(bench.failed))


if __name__ == "__main__":
    main()
