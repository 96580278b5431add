"""Replaying a function as a CUDA graph, since launching a small model's kernels takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

EAGER_CALLS = 3  # before the capture, as in the example of torch's notes on CUDA graphs


def graphed[Result](function: Callable[..., Result], device: torch.device) -> Callable[..., Result]:
    """The result takes CPU tensors of fixed shapes. On a GPU, each call overwrites what the last one returned."""
    return Graph(function, device) if device.type == "cuda" else function


class Graph[Result]:
    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._calls = 0

    def __call__(self, *inputs: Tensor) -> Result:
        self._inputs = self._inputs or [torch.empty_like(part, device=self._device) for part in inputs]
        for target, part in zip(self._inputs, inputs, strict=True):
            target.copy_(part.pin_memory(), non_blocking=True)
        self._calls += 1
        if self._calls <= EAGER_CALLS:  # capture needs libraries and optimiser state that were set up on its own stream
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._function(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if self._calls == EAGER_CALLS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(*self._inputs)
        self._graph.replay()
        return self._result
