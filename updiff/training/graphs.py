"""A small model's step is thousands of tiny kernels. A GPU runs them faster than Python can ask."""

from collections.abc import Callable

import torch

REHEARSALS = 2  # plain calls, in which cuDNN chooses its kernels and optimisers make their state


class Replayed[R]:
    """A function whose kernels are recorded once, as a CUDA graph, and then only run again.

    It must read all that changes from tensors that stay in place, and never wait for the GPU.
    """

    result: R

    def __init__(self, work: Callable[[], R]) -> None:
        self.work, self.calls = work, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> R:
        self.calls += 1
        if self.calls <= REHEARSALS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                result = self.work()
            torch.cuda.synchronize()
            return result
        if self.calls == REHEARSALS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.result = self.work()
        self.graph.replay()
        return self.result
