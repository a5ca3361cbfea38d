"""The Python interface: images in, an image out. `updiff.load` returns a `Predictor`."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from updiff.common.pixels import Box, pad, resize, to_pixels, to_tensor
from updiff.common.plan import Plan, PlanReader
from updiff.config import LATENT_STRIDE, MIN_MARGIN, SAMPLER_NAMES, Settings
from updiff.diffusion import T
from updiff.errors import InputError
from updiff.inference import kernels, tiled
from updiff.inference.compositing import composite, departure, match_season
from updiff.inference.noise import noise_field
from updiff.inference.region import Region
from updiff.inference.roofs import as_asked, coloured
from updiff.inference.survey import inputs
from updiff.inference.windows import Window, scale_of, split
from updiff.io.images import Source
from updiff.io.plans import PlanSources, open_plan
from updiff.io.site import Canvas, Site, open_site
from updiff.model import UPDiff
from updiff.samplers import Sampling

Noise = Tensor | np.ndarray | None


class Predictor:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        """`model` is an UP-Diff, or a baseline, whose own `generate` takes a site of any size."""
        self.model = model = kernels.for_inference(model.eval(), device, dtype)
        self.config: Settings = model.config
        self.device, self.dtype = device, dtype
        self.student: Any = getattr(model, "student", None)
        self.label = model.cover.label if self.config.inpaints else None

    def sampling(
        self,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        guidance: float | None = None,
    ) -> Sampling:
        """The model's own settings, but for those given. With none, a student takes one step."""
        if steps is None:
            steps = 1 if self.student and sampler is guidance is None else self.config.steps
        sampler = self.config.sampler if sampler is None else sampler
        guidance = self.config.guidance if guidance is None else guidance
        if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
            raise InputError(f"the seed must be a whole number from 0 to 2⁶³-1, not {seed}")
        if not (isinstance(steps, Integral) and 1 <= steps <= T):
            raise InputError(f"steps must be a whole number from 1 to {T}, not {steps}")
        if sampler not in SAMPLER_NAMES:
            raise InputError(
                f"the sampler must be one of {', '.join(SAMPLER_NAMES)}, not {sampler}"
            )
        if not 0 <= guidance < math.inf:
            raise InputError(f"guidance must be a number from 0 up, not {guidance}")
        return Sampling(sampler, int(steps), float(guidance), int(seed))

    def predict(
        self,
        pre: Source,
        change: Source | None = None,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        guidance: float | None = None,
        noise: Noise = None,
        keep: bool = False,
        margin: int | None = None,
        pixel_size: float | None = None,
        progress: Callable[[float], object] | None = None,
        **plan: Any,
    ) -> Image.Image:
        """The site `pre` after the plan `change`, at the size of `pre`.

        `plan` is the rest of the plan: `street`, `trees`, `roof` and the others of `PlanSources`.
        `noise` is z_T: (4, height/8, width/8), rounded up, of the image as the model sees it.
        A baseline's is (3, height, width).
        `keep` leaves all that is over `margin` pixels from the plan as it is. `pixel_size` is
        that of `pre` in metres, if it is not the model's. `progress` is told the fraction done.
        """
        how = self.sampling(seed, steps, sampler, guidance)
        how = how._replace(progress=progress) if progress else how
        site, reader = self.open(pre, PlanSources(change, **plan), pixel_size)
        picture = site.picture()
        self.render(site, reader, picture, how, keep, margin, noise)
        return Image.fromarray(picture.pixels)

    def open(
        self, photo: Source, plan: PlanSources, metres: float | None
    ) -> tuple[Site, PlanReader]:
        site = open_site(photo, metres)
        scale = scale_of(site, self.config)  # a site that cannot be used is refused before its plan
        return site, open_plan(plan, site, scale.max() * self.config.pixel_size)

    @torch.inference_mode()
    def render(
        self,
        site: Site,
        plan: PlanReader,
        canvas: Canvas,
        how: Sampling,
        keep: bool = False,
        margin: float | None = None,
        noise: Noise = None,
        paint: Callable[..., tuple[np.ndarray, np.ndarray | None]] | None = None,
    ) -> None:
        """The one pipeline: generate each window at the model's resolution, and lay it over.

        `paint` stands in for the method, so that a caller can remember the windows that it has
        seen. `predict` explains the rest.
        """
        if margin is not None and not (keep and margin >= MIN_MARGIN):
            raise InputError(f"a margin goes with keep, and is at least {MIN_MARGIN} px")
        if noise is not None and (keep or site.pixel_size):
            raise InputError("noise cannot be given with keep or a pixel size; give a seed")
        config, scale = self.config, scale_of(site, self.config)
        confined = keep or config.local
        region = Region(scale.max(), margin or math.inf) if confined else None
        if noise is None and (confined or site.pixel_size):
            windows = split(site, config, plan if confined else None)
        else:
            windows = [Window(site.whole, site.whole)]
        # With no pixel size only a raw scene is resized, and then as in training.
        there, back = ("bicubic", "bicubic") if site.pixel_size else ("nearest", "lanczos")
        for index, window in enumerate(windows):
            box, step = window.box, part_of(how, index, len(windows))
            drawn = self.learnt(plan(box))
            weight = window.share(site, scale) * drawn.allowed
            shape = [max(1, round(n * s)) for n, s in zip(weight.shape, scale, strict=True)]
            z, zone = self.start(how.seed, box, scale, shape, noise), np.ones(shape, np.float32)
            if region:
                # A tight margin shows less of what is made, and does not change what that is.
                zone = resize(replace(region, margin=math.inf).weight(drawn.marked), shape, "box")
                weight *= region.weight(drawn.marked)
            if weight.any():
                photo, drawn = resize(site.filled(box), shape, there), drawn.resize(shape, there)
                corner = [round(span.start * s) for span, s in zip(box, scale, strict=True)]
                new, opacity = (paint or self.paint)(photo, drawn, zone, z, step, corner)
                if site.pixel_size and scale.max() < 1:  # a coarse copy would lose detail
                    drew = np.maximum(departure(new, photo), drawn.marked)
                    opacity = drew if opacity is None else opacity * drew
                if opacity is not None:
                    weight *= resize(opacity, weight.shape, "bilinear")
                composite(canvas, box, resize(new, weight.shape, back), weight)
            step.progress(1.0)

    def learnt(self, plan: Plan) -> Plan:
        """The plan, if the model has learnt all that it asks for."""
        unknown = [kind for kind in plan.built if kind not in self.config.kinds]
        if plan.roof is not None and plan.roof.any() and not self.config.inpaints:
            unknown.append("roof colours")
        if unknown:
            known = ", ".join(self.config.kinds)
            raise InputError(f"this model has not learnt {unknown[0]}; it knows only {known}")
        return plan

    def paint(
        self,
        photo: np.ndarray,
        plan: Plan,
        zone: np.ndarray,
        z: Tensor,
        how: Sampling,
        corner: list[int],
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """New pixels for `zone` of a window at the model's scale, whose corner lies at `corner` of
        the site. Where what stands is kept, also the opacity of each."""
        height, width = zone.shape
        shape = [cells * self.config.noise[1] for cells in z.shape[2:]]
        photo, plan, opacity = pad(photo, shape), plan.pad(shape), None
        if self.label:
            rows, columns = (range(at, at + n) for at, n in zip(corner, shape, strict=True))
            grain = noise_field(how.seed + 2**63, rows, columns, channels=1)  # not the latent's
            plan = coloured(plan, to_pixels(self.model.usual_roof())[0, 0], how.seed, grain.numpy())
            old, planned, wanted = inputs(photo, plan, self.label(photo), grain)
            opacity = wanted[0, 0, :height, :width].numpy()
        else:
            old, planned = to_tensor(photo), plan.to_tensor(self.config.kinds)
            wanted = torch.from_numpy(pad(zone, shape))[None, None]
        old, planned, wanted = (x.to(self.device) for x in (old, planned, wanted))
        new = old
        if wanted.any():
            new = self.generate(old.to(self.dtype), planned.to(self.dtype), z, how, wanted)
        if not self.config.local:
            new = match_season(new, old, wanted)
        pixels = as_asked(to_pixels(new), plan)
        if self.config.local and is_grey(photo):
            pixels[:] = pixels.mean(axis=-1, keepdims=True).round()
        return pixels[:height, :width], opacity

    def generate(
        self, site: Tensor, plan: Tensor, z: Tensor, how: Sampling, zone: Tensor
    ) -> Tensor:
        if self.student and (how.steps, how.guidance) == (1, self.config.guidance):
            return tiled.generate(self.student, site, plan, z, how._replace(guidance=1), zone)
        if isinstance(self.model, UPDiff):
            return tiled.generate(self.model, site, plan, z, how, zone)
        return self.model.generate(site, plan, z, how, zone)

    def start(
        self, seed: int, box: Box, scale: np.ndarray, shape: list[int], given: Noise
    ) -> Tensor:
        """z_T for a window that the model sees at `shape`. It is at least a tile in size."""
        channels, stride = self.config.noise
        needed = [math.ceil(side / stride) for side in shape]
        # Every method's window starts on a whole latent cell of the site's one field of noise.
        cells = (round(span.start * s / LATENT_STRIDE) for span, s in zip(box, scale, strict=True))
        top, left = (cell * LATENT_STRIDE // stride for cell in cells)
        height, width = (max(count, self.config.tile // stride) for count in needed)
        z = noise_field(seed, range(top, top + height), range(left, left + width), channels)
        if given is not None:
            given, expected = torch.as_tensor(given), (channels, *needed)
            if given.shape not in (expected, (1, *expected)):
                raise InputError(f"noise has shape {tuple(given.shape)}, not {expected}")
            z[..., : needed[0], : needed[1]] = given
        return z.to(self.device)


def is_grey(photo: np.ndarray) -> bool:
    return bool(np.ptp(photo[::8, ::8], axis=-1).max() <= 2)


def part_of(how: Sampling, index: int, count: int) -> Sampling:
    """The same choices, for one of `count` equal parts of the work."""
    return how._replace(progress=lambda fraction: how.progress((index + fraction) / count))
