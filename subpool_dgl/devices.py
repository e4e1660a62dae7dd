"""The choice of a device, and what differs between the CPU and an accelerator."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import torch
lazy import dgl

from .errors import InputError

CPU = torch.device("cpu")


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device with its index, or raise an InputError if it cannot be used."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name!r} cannot be used: {str(error).splitlines()[0]}") from error


def is_asynchronous(device: torch.device) -> bool:
    """Return whether the host runs ahead of `device`, so that reading a result blocks it."""
    return device.type != "cpu"


def prefetch_items[T, R](
    load: Callable[[T], R], items: Iterable[T], device: torch.device
) -> Iterator[R]:
    """Yield `load(item)` while a thread loads the next item, on the caller's CUDA stream."""
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def load_on_stream(item: T) -> R:
        with torch.cuda.stream(stream) if stream else nullcontext():
            return load(item)

    with ThreadPoolExecutor(1) as executor:
        pending: Future[R] | None = None
        for item in items:
            ready, pending = pending, executor.submit(load_on_stream, item)
            if ready:
                yield ready.result()
        if pending:
            yield pending.result()


def move_graph(graph: dgl.DGLGraph, device: torch.device) -> dgl.DGLGraph:
    """Return `graph` on `device`. Without a CUDA build of DGL, it stays on the host."""
    with suppress(dgl.DGLError):
        return graph.to(device) if device.type == "cuda" else graph
    return graph


@contextmanager
def explain_missing_cuda_dgl(device: torch.device) -> Iterator[None]:
    try:
        yield
    except dgl.DGLError as error:
        if move_graph(dgl.graph(([], [])), device).device == device:
            raise
        raise InputError(
            f"your own backbone needs a CUDA build of DGL to run on {device}: install one, use "
            'only layers that sp.accelerate covers, or pass device="cpu"'
        ) from error


def get_collective_backend(device: torch.device) -> str:
    return "nccl" if device.type == "cuda" else "gloo"


def claim_gpu(name: str | torch.device) -> None:
    """Under torchrun, make this process's GPU the current one, which nccl sends objects through."""
    device_type, _, index = str(name).partition(":")
    if device_type == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        torch.cuda.set_device(int(index or os.environ["LOCAL_RANK"]))


@contextmanager
def standard_defaults() -> Iterator[None]:
    """New tensors are float32 on the CPU, whatever the caller has made torch's defaults."""
    with ExitStack() as stack:
        # A device context slows every operator, so it is entered only where it is needed.
        if torch.empty(0).device != CPU:
            stack.enter_context(CPU)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield
