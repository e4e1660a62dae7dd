"""Times jobs on the GPU, and selects the graphs that they run on."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

DEVICE = torch.device("cuda")
ROUND_COUNT, ROUND_SECONDS = 5, 0.02
_DIRECTORIES = {"acm": "citation", "twitch": "twitch", "arxiv": "ogbn_arxiv"}


def select_graphs(*names: str) -> list[str]:
    """Return the generated graphs among `names`, and the real ones that are present."""
    root = os.environ.get("SUBPOOL_DATA")
    return [
        name
        for name in names
        if name.startswith("generated")
        or (root and Path(root, _DIRECTORIES[name.partition("-")[0]]).is_dir())
    ]


def time_calls(job: Callable[[], Any], call_count: int) -> float:
    """Return the seconds per call, for calls that follow each other as in a training loop."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(call_count):
        job()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / call_count


def race_jobs(jobs: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Return each job's median seconds per call, over rounds in which the jobs take turns."""
    for job in jobs.values():
        time_calls(job, 2)  # which compiles kernels, and captures CUDA graphs
    call_counts = {name: 1 + int(ROUND_SECONDS / time_calls(job, 2)) for name, job in jobs.items()}
    rounds = [
        {name: time_calls(job, call_counts[name]) for name, job in jobs.items()}
        for _ in range(ROUND_COUNT)
    ]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in jobs}


def measure_peak_bytes(job: Callable[[], Any]) -> int:
    """Return how far `job` raises the allocated GPU memory at its peak."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job()
    return torch.cuda.max_memory_allocated() - before
