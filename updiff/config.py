"""What a model is. The defaults are the paper's; a model folder stores its own as JSON."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

LATENT_CHANNELS = 4
LATENT_STRIDE = 8  # pixels to one latent cell
LAYOUT_STRIDE = 64  # pixels to one layout token
MIN_MARGIN = 16  # pixels; the least that `keep` may be confined to
KINDS = ("building", "street", "water", "trees", "clear")  # where two overlap, the first wins
SD_VAE = "stabilityai/sd-vae-ft-mse"
SD_14 = "CompVis/stable-diffusion-v1-4"
SAMPLER_NAMES = ("ddpm", "ddim", "plms", "dpm++")
BASELINES = ("unet", "unet++", "spade", "vqvae", "vqgan", "ddpm", "ddpm-cd")


@dataclass(frozen=True)
class UNetConfig:
    widths: tuple[int, ...] = (320, 640, 1280, 1280)
    blocks: int = 2
    attention_levels: tuple[int, ...] = (0, 1, 2)
    heads: int = 8
    groups: int = 32
    expansion: int = 4  # of the feed-forward layers
    text_width: int = 768  # 0 leaves text attention out


@dataclass(frozen=True)
class LayoutConfig:
    widths: tuple[int, ...] = (96, 192, 384, 768)
    depths: tuple[int, ...] = (3, 3, 9, 3)
    pretrained: str | None = "convnext_tiny.fb_in1k"
    mlp_width: int = 512
    hint_widths: tuple[int, ...] = (16, 8)


@dataclass(frozen=True)
class VAEConfig:
    widths: tuple[int, ...] = (128, 256, 512, 512)
    blocks: int = 2
    groups: int = 32
    source: str | None = None  # a Hub id to fetch it from, where the folder does not hold it


def tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a model of any method sees a site, and how it is sampled."""

    tile: int = 512  # pixels that the network sees at once
    pixel_size: float = 1.0  # metres on the ground
    raw_scene: int | None = 1024  # scenes of this size were shrunk to one tile in training
    local: bool = False  # whether land far from the plan is left as it is
    sampler: str = "dpm++"
    steps: int = 12
    guidance: float = 5.0
    kinds: tuple[str, ...] = ("building",)  # what its plans can mark
    inpaints: bool = False  # whether its plan also says which pixels may change, and roof colours
    noise: ClassVar = (LATENT_CHANNELS, LATENT_STRIDE)  # its channels, and pixels to one cell

    @property
    def plan_channels(self) -> int:
        return len(self.kinds) + 5 * self.inpaints

    @property
    def input_channels(self) -> int:
        """Those of the site and the plan, stacked."""
        return 3 + self.plan_channels

    def is_raw_scene(self, shape: tuple[int, ...]) -> bool:
        return shape[:2] == (self.raw_scene, self.raw_scene)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**tuples(values))


@dataclass(frozen=True)
class Config(Settings):
    unet: UNetConfig = UNetConfig()
    layout: LayoutConfig = LayoutConfig()
    vae: VAEConfig = VAEConfig()
    decoder_widths: tuple[int, ...] = ()  # of the light decoder; none means the autoencoder's own
    prediction: Literal["eps", "v"] = "eps"
    negative: Literal["layout", "plan"] = "layout"  # what guidance's negative side goes without

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        parts = {"unet": UNetConfig, "layout": LayoutConfig, "vae": VAEConfig}
        nested = {name: kind(**tuples(values[name])) for name, kind in parts.items()}
        return super().from_dict(values | nested)


PAPER = Config()
SMALL = Config(
    unet=UNetConfig(
        widths=(96, 128, 128),
        blocks=1,
        attention_levels=(2,),
        heads=4,
        groups=8,
        expansion=2,
        text_width=0,
    ),
    layout=LayoutConfig(
        widths=(16, 32, 48, 64),
        depths=(1, 1, 1, 1),
        pretrained=None,
        mlp_width=128,
        hint_widths=(32, 44),
    ),
    vae=VAEConfig(source=SD_VAE),
    decoder_widths=(160, 96, 48),
    local=True,
    tile=192,
    pixel_size=0.5,
    raw_scene=None,
    prediction="v",
    negative="plan",
    guidance=2.0,
)

PLANNER = replace(
    SMALL,
    layout=replace(SMALL.layout, hint_widths=(48, 76)),
    vae=VAEConfig(),
    decoder_widths=(128, 96, 48),
    kinds=KINDS,
    inpaints=True,
    steps=4,
    guidance=1.5,
)


def preset(name: str, dataset: str | None) -> Config:
    if name != "paper":
        return SMALL if name == "small" else PLANNER
    if dataset == "sysu":
        return replace(PAPER, tile=PAPER.tile // 2, pixel_size=0.5, raw_scene=None)
    return PAPER
