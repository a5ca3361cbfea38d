"""Train a tiny UP-Diff on drawn pairs, sample it with Eq. 8, and draw what happened.

In a clone, run `python -m docs.walkthrough`. It downloads nothing, and writes walkthrough.png.
"""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from updiff.config import Config, LayoutConfig, UNetConfig, VAEConfig
from updiff.diffusion import T, add_noise, reverse_step
from updiff.layers import start_as_identity, zeroed
from updiff.model import UPDiff, is_trained

TINY = Config(
    tile=64,  # pixels: a latent of 8×8 cells, and one layout token
    unet=UNetConfig(widths=(32, 32), blocks=1, attention_levels=(1,), groups=4, text_width=8),
    layout=LayoutConfig(widths=(8, 8, 16, 32), depths=(1, 1, 1, 1), mlp_width=32),
    vae=VAEConfig(widths=(8, 8, 16, 16), blocks=1, groups=1),
)
TIMES = (0, 100, 200, 400, 600, 999)  # those in the picture
NO = torch.tensor([False])  # no example goes without its layout or prompt: there is no guidance


def draw_pairs(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The site (a field and a road), the plan (two squares) and `post` (red roofs on them)."""
    field, roof = torch.tensor([[-0.4, 0.2, -0.5], [0.7, -0.5, -0.6]]).view(2, 3, 1, 1)
    site, plan = field.repeat(count, 1, 64, 64), -torch.ones(count, 1, 64, 64)
    for n, road in enumerate(8 * torch.randint(2, 6, (count,))):
        site[n, :, road : road + 8] = 0.5
        for top, left in zip((road - 16, road + 8), 8 * torch.randint(7, (2,)), strict=True):
            plan[n, :, top : top + 16, left : left + 16] = 1
    return site, plan, torch.where(plan > 0, roof, site)


def train(name: str, weights: list[Tensor], loss: Callable[[], Tensor], steps: int) -> None:
    optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.95), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / steps)
        (value := loss()).backward(inputs=weights)
        optimizer.step()
        optimizer.zero_grad()
        if step % 200 == 0:
            print(f"{name}: step {step} of {steps}, loss {value.item():.3f}")


def learn(model: UPDiff, site: Tensor, plan: Tensor, post: Tensor) -> Tensor:
    """Train every part in turn. Returns tanh γ of every gate at each step of stage 2."""

    def reconstruction() -> Tensor:
        image = post[torch.randint(len(post), (4,))]
        z = model.vae.encode(image, torch.randn(4, 4, 8, 8))
        # The noise schedule is made for latents with a spread of 1.
        return F.mse_loss(model.vae.decode(z), image) + 0.01 * (z.std() - 1) ** 2

    train("Stage 1, the autoencoder", [*model.vae.parameters()], reconstruction, 600)
    with torch.no_grad():
        z0 = model.vae.encode(post, torch.randn(len(post), 4, 8, 8))
    named, gates = dict(model.named_parameters()), []

    def denoising() -> Tensor:
        gates.append(torch.tensor([p.item() for k, p in named.items() if k.endswith("gate")]))
        n, t = torch.randint(len(z0), (16,)), torch.randint(T, (16,))
        condition = model.condition(site[n], plan[n], NO, NO)  # Eqs. 1 and 2
        return model.loss(z0[n], t, torch.randn_like(z0[n]), condition)  # Eqs. 6 and 7

    # The paper starts from Stable Diffusion. Our stand-in learns `post` with the layout shut out.
    zeroed(model.layout.hint[-1])
    backbone = [p for k, p in named.items() if k.startswith("unet.") and not is_trained(k, TINY)]
    train("A stand-in for Stable Diffusion", backbone, denoising, 600)
    gates.clear()
    added = [p for k, p in named.items() if is_trained(k, TINY)]
    train("Stage 2, what UP-Diff adds", added, denoising, 800)
    return torch.stack(gates).tanh()


@torch.no_grad()
def sample(model: UPDiff, site: Tensor, plan: Tensor) -> dict[int, Tensor]:
    """z_t at every t, from pure noise down to the clean latent at t = -1."""
    eps, z = model.guided(site, plan, scale=1), {T - 1: torch.randn(len(site), 4, 8, 8)}
    for t in reversed(range(T)):
        z[t - 1] = reverse_step(z[t], eps(z[t], t), t, t - 1, torch.randn_like(z[t]))  # Eq. 8
    return z


def picture(rows: dict[str, list[Tensor]], gates: Tensor) -> Image.Image:
    page = Image.new("RGB", (800, 660), "white")
    pen = ImageDraw.Draw(page)
    for row, (title, images) in enumerate(rows.items()):
        pen.text((6, 160 * row + 8), title, "black", font_size=15)
        for column, image in enumerate(images):
            pixels = (127.5 * (image.clamp(-1, 1) + 1)).byte().expand(3, -1, -1).permute(1, 2, 0)
            tile = Image.fromarray(pixels.numpy()).resize((128, 128), Image.Resampling.NEAREST)
            page.paste(tile, (132 * column + 6, 160 * row + 30))
    title = f"The gates through stage 2: |tanh gamma|, from 0 to {gates.abs().max():.2f}."
    pen.text(
        (6, 488), f"{title} Blue: attention (Eq. 4). Orange: feed-forward", "black", font_size=15
    )
    across = torch.linspace(6, 794, len(gates))
    for index, down in enumerate(652 - 140 * gates.abs().T / gates.abs().max()):
        pen.line(
            torch.stack([across, down], 1).flatten().tolist(), ("blue", "orange")[index % 2], 2
        )
    return page


def main(out: Path = Path("walkthrough.png")) -> tuple[UPDiff, Tensor]:
    torch.manual_seed(0)
    model = UPDiff(TINY).to(memory_format=torch.channels_last)  # this layout is faster on a CPU
    start_as_identity(model)
    gates = learn(model, *draw_pairs(64))
    model.requires_grad_(False)
    site, plan, post = draw_pairs(2)
    z0, z = model.vae.encode(post[:1], torch.randn(1, 4, 8, 8)), sample(model, site, plan)
    noised = [add_noise(z0, torch.tensor([t]), torch.randn_like(z0)) for t in TIMES]
    decode, made = model.vae.decode, model.vae.decode(z[-1])
    rows = {
        f"Noising (Eq. 6): z_t, decoded, at t = {TIMES}": [decode(x)[0] for x in noised],
        f"Denoising (Eq. 8): t = {TIMES[::-1]}": [decode(z[t])[0] for t in TIMES[::-1]],
        "Site, plan and sample, twice": [x[n] for n in (0, 1) for x in (site, plan, made)],
    }
    picture(rows, gates).save(out)
    print(f"Wrote {out}")
    return model, gates


if __name__ == "__main__":
    main()
