"""The student: the denoiser with some of its weights shifted, so that one step does for many.

Only the shifts are stored. They are half the denoiser's size, and what it learns later of
another town reaches the student at once.
"""

import torch
from torch import Tensor, nn

# These hold half of the weights, and work on a handful of cells or on none.
UNCHANGED = (".transformer.", ".down.4.", ".middle.", ".time", ".convnext.", ".mlp.")


def key(name: str) -> str:
    return name.replace(".", "/")


def is_shifted(name: str) -> bool:
    return name.startswith(("unet.", "layout.")) and not any(part in name for part in UNCHANGED)


def no_shifts(teacher: nn.Module) -> nn.ParameterDict:
    shifted = ((name, p) for name, p in teacher.named_parameters() if is_shifted(name))
    return nn.ParameterDict(
        {key(name): nn.Parameter(torch.zeros_like(p, dtype=torch.float32)) for name, p in shifted}
    )


def shifted(teacher: dict[str, Tensor], shifts: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those of the student's weights that are not the teacher's."""
    return {name: x + shifts[key(name)] for name, x in teacher.items() if is_shifted(name)}
