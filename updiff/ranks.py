"""The processes that torchrun starts. Without torchrun there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

FIRST_DOWNLOADS = timedelta(hours=6)  # the others wait while one rank fetches and converts


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls, device: torch.device) -> "Ranks":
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
            dist.init_process_group("nccl" if cuda else "gloo", timeout=FIRST_DOWNLOADS)
        yield
        if self.count > 1:  # not after an error: that would wait for ranks that cannot know of it
            dist.destroy_process_group()

    def share(self, items: range) -> range:
        return items[self.rank :: self.count]

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def wait(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()

    def say(self, message: str) -> None:
        if self.leads:
            print(message, flush=True)
