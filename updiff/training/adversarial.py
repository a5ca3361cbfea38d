"""Training a generator and its critic with one loss, in which each term reaches one of them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


def mean_of(terms: list[Tensor]) -> Tensor:
    return torch.stack([term.float().mean() for term in terms]).mean()


def without_learning(critic: nn.Module, *inputs: object) -> Any:
    """A critic's verdict, whose gradient reaches the image and not the critic's weights."""
    held = {name: weight.detach() for name, weight in critic.named_parameters()}
    return functional_call(critic, held, inputs)


def idle(critic: nn.Module) -> Tensor:
    """The loss of a critic that sits a step out: 0, with the gradients that DDP waits for."""
    return 0 * mean_of(list(critic.parameters()))
