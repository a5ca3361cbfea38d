"""The Python interface: images in, an image out. `updiff.load` returns a `Predictor`."""

import math
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from updiff import checkpoint, images, kernels, tiles
from updiff.config import BASELINES, LATENT_STRIDE, MIN_MARGIN, SAMPLER_NAMES
from updiff.devices import pick_device, pick_dtype, to_pixels, to_tensor
from updiff.diffusion import T
from updiff.errors import InputError
from updiff.model import UPDiff
from updiff.noise import noise_field
from updiff.planner.rebuild import Picture, rebuilder
from updiff.planner.site import open_site
from updiff.samplers import Sampling

if TYPE_CHECKING:
    from updiff.baselines.base import Baseline


def read_generator(folder: Path) -> "UPDiff | Baseline":
    manifest = checkpoint.Manifest.read(folder, "updiff", *BASELINES)
    if manifest.method == "updiff":
        return checkpoint.read_model(folder)
    from updiff.baselines.methods import read_baseline

    return read_baseline(manifest, folder)


class Predictor:
    def __init__(
        self, model: "UPDiff | Baseline", device: torch.device, dtype: torch.dtype
    ) -> None:
        self.model = kernels.for_inference(model.eval(), device, dtype)
        self.config, self.device, self.dtype = model.config, device, dtype

    @classmethod
    def open(
        cls, folder: str | Path | None, device: str | torch.device | None, precision: str | None
    ) -> "Predictor":
        device = pick_device(device)
        dtype = pick_dtype(device, precision)
        return cls(read_generator(Path(folder or checkpoint.BUNDLED / "model")), device, dtype)

    def sampling(
        self,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        guidance: float | None = None,
    ) -> Sampling:
        """The model's own settings, but for those given."""
        steps = self.config.steps if steps is None else steps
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
        pre: images.Source,
        change: images.Source,
        seed: int = 0,
        steps: int | None = None,
        sampler: str | None = None,
        guidance: float | None = None,
        noise: Tensor | np.ndarray | None = None,
        keep: bool = False,
        margin: int | None = None,
        pixel_size: float | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Image.Image:
        """The site `pre` after the plan `change`, at the size of `pre`.

        `noise` is z_T: (4, height/8, width/8), rounded up, of the image as the model sees it.
        A baseline's is (3, height, width).
        `keep` leaves all that is over `margin` pixels from the plan as it is. `pixel_size` is
        that of `pre` in metres, if it is not the model's. `progress` is told the fraction done.
        """
        how = self.sampling(seed, steps, sampler, guidance)
        how = how._replace(progress=progress) if progress else how
        if margin is not None and not (keep and margin >= MIN_MARGIN):
            raise InputError(f"a margin goes with keep, and is at least {MIN_MARGIN} px")
        site = open_site(pre, change, pixel_size)
        if keep or site.pixel_size:
            if noise is not None:
                raise InputError("noise cannot be given with keep or a pixel size; give a seed")
            picture = Picture(site.photo(site.whole))
            rebuilder(self, site, keep, margin).run(how, picture)
            return Image.fromarray(picture.pixels)
        photo, plan = (
            images.as_trained(read(site.whole), self.config) for read in (site.photo, site.plan)
        )
        image = Image.fromarray(self.paint(photo, plan, how, noise=noise))
        return image.resize((site.shape[1], site.shape[0]), Image.Resampling.LANCZOS)

    @torch.inference_mode()
    def paint(
        self,
        photo: np.ndarray,
        plan: np.ndarray,
        how: Sampling,
        *,
        noise: Tensor | np.ndarray | None = None,
        origin: tuple[int, int] = (0, 0),
        adjust: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> np.ndarray:
        """Pixels at the model's resolution, whose corner is latent cell `origin` of a larger site.

        With `adjust(new, old, zone)`, any model works near the plan only, as a local one does.
        """
        height, width = plan.shape
        channels, stride = self.config.noise
        needed = [math.ceil(side / stride) for side in plan.shape]
        cells = [max(count, self.config.tile // stride) for count in needed]
        top, left = (cell * LATENT_STRIDE // stride for cell in origin)
        rows, columns = range(top, top + cells[0]), range(left, left + cells[1])
        z = noise_field(how.seed, rows, columns, channels)
        if noise is not None:
            given, shape = torch.as_tensor(noise), (channels, *needed)
            if given.shape not in (shape, (1, *shape)):
                raise InputError(f"noise has shape {tuple(given.shape)}, not {shape}")
            z[..., : needed[0], : needed[1]] = given
        local = self.config.local or adjust is not None
        if local and not plan.any():
            return photo
        grow = [(0, n * stride - side) for n, side in zip(cells, plan.shape, strict=True)]
        pre, change = (
            to_tensor(np.pad(p, [*grow, (0, 0)][: p.ndim], "symmetric")).to(self.device)
            for p in (photo, plan)
        )
        zone = tiles.surroundings(change > 0) if local else torch.ones_like(change)
        image = self.model.generate(pre.to(self.dtype), change.to(self.dtype), z.to(pre), zone, how)
        image = adjust(image, pre, zone) if adjust else image
        how.progress(1.0)
        return to_pixels(pre.lerp_(image, zone)[..., :height, :width])
