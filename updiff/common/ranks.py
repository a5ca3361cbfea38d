"""The processes that torchrun starts. Without torchrun there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from updiff.errors import InputError

STEP_TIMEOUT = timedelta(minutes=30)  # for a step or a save; then a silent rank counts as dead
SETUP_TIMEOUT = timedelta(hours=6)  # the others wait while one rank fetches and converts


@cache
def patient_group() -> Any:
    """For long waits. gloo notices at once when a rank dies, whatever its timeout."""
    return dist.new_group(backend="gloo", timeout=SETUP_TIMEOUT)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls, device: torch.device) -> Ranks:
        return cls(device, int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def connected(self) -> Iterator[None]:
        cuda = self.device.type == "cuda"
        if cuda:
            torch.cuda.set_device(self.device)
        if self.count > 1:
            backend = "nccl" if cuda and dist.is_nccl_available() else "gloo"
            dist.init_process_group(backend, timeout=STEP_TIMEOUT)
            patient_group()
        yield
        self.disconnect()  # not after an error: that would wait for ranks that cannot know of it

    def disconnect(self) -> None:
        """A gloo thread that is still at work when Python exits aborts the process."""
        if self.count > 1:
            dist.destroy_process_group()
            patient_group.cache_clear()

    def share(self, items: range) -> range:
        return items[self.rank :: self.count]

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def wait(self) -> None:
        if self.count > 1:
            dist.barrier(patient_group())

    @contextmanager
    def following_the_leader(self) -> Iterator[None]:
        """All wait for the leading rank to finish the block, and share its refusal."""
        refusal: list[InputError | None] = [None]
        try:
            yield
        except InputError as error:
            refusal = [error]
        if self.count > 1:
            dist.broadcast_object_list(refusal, 0, patient_group())
        if refusal[0]:
            self.disconnect()
            raise refusal[0]

    def say(self, message: str) -> None:
        if self.leads:
            print(message, flush=True)
