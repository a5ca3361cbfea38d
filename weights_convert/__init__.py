"""Stable Diffusion's weights, and checkpoints of the authors' code, as UP-Diff model folders."""
