"""Replays a job as a CUDA graph, as an expert would where kernel launches dominate."""

from collections.abc import Callable
from functools import cache

import torch


class GraphedFunction[T]:
    """Runs `function` in the first call, and from the second call on replays its capture.

    `function` must have static shapes and no effect on the host. The first call compiles its
    kernels and fills its caches. All later calls return the same tensors, with new values.
    """

    def __init__(self, function: Callable[[], T], device: torch.device) -> None:
        self._function, self._device = function, device
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._result: T

    def __call__(self) -> T:
        with torch.cuda.device(self._device):
            if not self._is_warm:
                return self._warm_up()
            if self._graph is None:
                self._graph = self._capture_graph()
            self._graph.replay()
        return self._result

    def _warm_up(self) -> T:
        stream, caller_stream = _get_capture_stream(self._device), torch.cuda.current_stream()
        stream.wait_stream(caller_stream)
        with torch.cuda.stream(stream):
            result = self._function()
        caller_stream.wait_stream(stream)
        self._is_warm = True
        return result

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(self._device)
        with torch.cuda.graph(graph, stream=stream):
            self._result = self._function()
        return graph


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Each stream has its own memory pool and cuBLAS workspace, so all graphs share one."""
    return torch.cuda.Stream(device)
