"""Optimisers, the moving average, and their state as plain tensors."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from updiff.errors import InputError
from updiff.io.weights import Tensors, prefixed, under
from updiff.training.task import Task


@dataclass(frozen=True)
class Hyperparameters:
    steps: int
    batch: int  # over all ranks
    micro_batch: int  # on one rank at once
    save_every: int
    lr: float
    warmup: int
    betas: tuple[float, float] = (0.9, 0.999)
    muon: bool = False
    ema: float = 0.0  # the saved model is this moving average of the weights
    half: bool = False  # and is stored in fp16
    decay: float = 0.05  # of Muon's weights; a network with no normalisation needs more
    momentum: float = 0.95  # Muon's; against a critic, less keeps the two from circling
    critic_gain: float = 1.0  # times the rate, for a critic's weights
    static: bool = False  # whether its data and its loss can be replayed as a CUDA graph


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton–Schulz iterations that bring every singular value of a stack of matrices near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised (Jordan et al., 2024). torch's own takes no convolutions."""

    def __init__(
        self, parameters: list[Tensor], hyper: Hyperparameters, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": 0.0})
        self.hyper, self.dtype, self.lr = hyper, dtype, parameters[0].new_zeros(())
        self.alike: dict[torch.Size, list[Tensor]] = {}  # a GPU takes a stack as fast as one
        for parameter in parameters:
            self.alike.setdefault(parameter.shape, []).append(parameter)

    def step(self) -> None:  # type: ignore[override]
        self.lr.fill_(self.param_groups[0]["lr"])
        self.descend()

    @torch.no_grad()
    def descend(self) -> None:
        for parameters in self.alike.values():
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            grads = [cast(Tensor, parameter.grad) for parameter in parameters]
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, grads, 1 - self.hyper.momentum)
            torch._foreach_lerp_(grads, momenta, self.hyper.momentum)
            ahead = torch.stack([grad.movedim(1, -1) for grad in grads]).to(self.dtype)
            updates = orthogonalise(ahead.flatten(2)).float()
            size = 0.2 * max(updates.shape[1:]) ** 0.5  # that of an AdamW update
            steps = (size * self.lr * updates).reshape(ahead.shape).contiguous().movedim(-1, 2)
            torch._foreach_mul_(parameters, 1 - self.hyper.decay * self.lr)
            torch._foreach_sub_(parameters, steps.unbind())


class TrainState:
    """Everything that changes from one step to the next."""

    def __init__(
        self, task: Task, hyper: Hyperparameters, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.task, self.hyper, self.step = task, hyper, 0
        self.parameters = {k: p for k, p in task.named_parameters() if p.requires_grad}
        self.optimizers: list[torch.optim.Optimizer] = []
        groups: dict[tuple[bool, float], list[Tensor]] = defaultdict(list)
        for name, p in self.parameters.items():
            is_matrix = hyper.muon and p.ndim > 1 and min(p.shape[:2]) >= 16
            groups[is_matrix, hyper.critic_gain if "critic." in name else 1].append(p)
        fast = dtype if dtype == torch.bfloat16 else torch.float32
        for (is_matrix, gain), group in sorted(groups.items()):
            self.optimizers.append(
                Muon(group, hyper, fast)
                if is_matrix
                else torch.optim.AdamW(group, hyper.lr, hyper.betas, weight_decay=0, fused=True)
            )
            self.optimizers[-1].param_groups[0]["gain"] = gain
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.live = {k: v for k, v in task.product().items() if v.is_floating_point()}
        self.average = {k: v.detach().clone() for k, v in self.live.items() if hyper.ema}

    @torch.no_grad()
    def update(self) -> None:
        self.step += 1
        lr = self.hyper.lr * min(1, self.step / self.hyper.warmup)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = lr * optimizer.param_groups[0]["gain"]
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        decay = min(self.hyper.ema, self.step / (self.step + 9))  # forget the random start soon
        if self.average:
            torch._foreach_lerp_([*self.average.values()], [*self.live.values()], 1 - decay)

    def backs_off(self) -> bool:
        """If fp16's gradients overflowed, drop them and halve the loss scale, for another try."""
        if not self.scaler.is_enabled():
            return False
        grads = [p.grad for p in self.parameters.values() if p.grad is not None]
        if torch.nn.utils.get_total_norm(grads).isfinite():
            return False
        if (scale := self.scaler.get_scale()) <= 1:
            raise InputError(
                f"the gradients overflow fp16 at step {self.step + 1}, at any loss scale; the last "
                "checkpoint is kept (try --precision fp32)"
            )
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        self.scaler.update(scale / 2)
        return True

    def updates(self) -> int:
        """The steps that changed the weights. In fp16, one that overflows is skipped."""
        return next((int(x["step"]) for x in self.optimizers[0].state.values() if x), 0)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the moving average in the place of the weights for a while."""

        def swap() -> None:
            for name, average in self.average.items():
                spare = average.clone()
                average.copy_(self.live[name].detach())
                self.live[name].data.copy_(spare)

        swap()
        self.task.eval()
        try:
            yield
        finally:
            self.task.train()
            swap()

    def tensors(self) -> Tensors:
        product = prefixed("weights.model.", self.task.product())
        return product | prefixed("weights.", self.parameters) | prefixed("average.", self.average)

    def state_dict(self) -> Tensors:
        state = self.tensors() | {"step": torch.tensor(self.step)}
        for optimizer in self.optimizers:
            for name, parameter in self.parameters.items():
                state |= prefixed(f"optimizer.{name}/", optimizer.state.get(parameter, {}))
        scaler = self.scaler.state_dict()
        return state | {f"scaler.{k}": torch.tensor(v) for k, v in scaler.items()}

    @torch.no_grad()
    def load_state_dict(self, state: Tensors) -> None:
        self.step = int(state["step"])
        for name, tensor in self.tensors().items():
            tensor.copy_(state[name])
        names = {parameter: name for name, parameter in self.parameters.items()}
        for optimizer in self.optimizers:
            for p in optimizer.param_groups[0]["params"]:
                # Fused kernels need each moment laid out in memory as its parameter is.
                optimizer.state[p] = {
                    key: p.new_tensor(float(v)) if key == "step" else torch.empty_like(p).copy_(v)
                    for key, v in under(f"optimizer.{names[p]}/", state).items()
                }
        if scaler := under("scaler.", state):
            self.scaler.load_state_dict({key: value.item() for key, value in scaler.items()})
