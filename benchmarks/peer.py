"""Stable Diffusion 1.5 with a ControlNet in diffusers: low precision, channels-last, batched
guidance and fused AdamW. It is spared the text encoder, as a converted UP-Diff model is."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, ControlNetModel, UNet2DConditionModel, UniPCMultistepScheduler

from benchmarks.common import fill

LAST = torch.channels_last


def networks(device: torch.device, dtype: torch.dtype, control_dtype: torch.dtype) -> list:
    with torch.device("meta"):
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        unet = UNet2DConditionModel(cross_attention_dim=768)
        control = ControlNetModel(cross_attention_dim=768)
    for network, kind in ((vae, dtype), (unet, dtype), (control, control_dtype)):
        torch.nn.Module.to(network, dtype=kind, memory_format=LAST).to_empty(device=device)
        for parameter in network.requires_grad_(False).parameters():
            fill(parameter)
    return [vae, unet, control]


def scheduler() -> UniPCMultistepScheduler:
    return UniPCMultistepScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear"
    )


def eps(unet, control, z, t, text, plan) -> torch.Tensor:
    down, middle = control(z, t, text, plan, return_dict=False)
    return unet(
        z,
        t,
        text,
        down_block_additional_residuals=[x.to(z.dtype) for x in down],
        mid_block_additional_residual=middle.to(z.dtype),
    ).sample


def sampler(device: torch.device, dtype: torch.dtype) -> Callable:
    vae, unet, control = networks(device, dtype, dtype)
    text = torch.randn(2, 77, 768).to(device, dtype)
    plan = torch.rand(2, 3, 512, 512).to(device, dtype, memory_format=LAST)

    @torch.inference_mode()
    def sample(steps: int, on_step: Callable) -> None:
        solver, z = scheduler(), torch.randn(1, 4, 64, 64).to(device, dtype)
        solver.set_timesteps(steps, device)
        for t in solver.timesteps:
            on_step()
            both = torch.cat([z, z]).contiguous(memory_format=LAST)
            negative, positive = eps(unet, control, both, t, text, plan).chunk(2)
            z = solver.step(torch.lerp(negative, positive, 5), t, z).prev_sample
        vae.decode(z / 0.18215).sample.cpu()

    return sample


def trainer(device: torch.device, dtype: torch.dtype, size: int = 256, batch: int = 1) -> Callable:
    vae, unet, control = networks(device, dtype, torch.float32)
    optimizer = torch.optim.AdamW(control.requires_grad_().parameters(), 1e-8, fused=True)
    scaler, solver = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16), scheduler()
    text = torch.randn(batch, 77, 768).to(device, dtype)
    image, plan = (
        torch.rand(batch, 3, size, size).to(device, dtype, memory_format=LAST) for _ in range(2)
    )

    def step() -> None:
        z = vae.encode(image).latent_dist.sample() * 0.18215
        noise, t = torch.randn_like(z), torch.randint(1000, (batch,), device=device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            predicted = eps(unet, control, solver.add_noise(z, noise, t), t, text, plan)
        scaler.scale(F.mse_loss(predicted.float(), noise.float())).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    return step
