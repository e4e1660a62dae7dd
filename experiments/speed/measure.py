"""Times contenders in turn, and measures their peak memory (Linux only)."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import dgl
import torch

from subpool_dgl.ops import free_idle_memory
from subpool_dgl.ops.cpu.extension import INSTRUCTION_SET

HEADER = "| job | graph | ours | fastest other | ratio | target | notes |\n" + "|---" * 7 + "|"


@dataclass(frozen=True)
class Row:
    job: str
    graph: str
    seconds: Mapping[str, float]  # under "ours", and under each peer's name
    target: float | None = None
    notes: str = ""

    def __str__(self) -> str:
        our_seconds = self.seconds["ours"]
        peers = sorted((seconds, name) for name, seconds in self.seconds.items() if name != "ours")
        best = ratio = target = ""
        if peers:
            best, ratio = (
                f"{peers[0][1]} {format_duration(peers[0][0])}",
                f"{peers[0][0] / our_seconds:.1f}x",
            )
            if self.target:
                target = f"{self.target:g}x" + (
                    ", missed" if peers[0][0] / our_seconds < self.target else ""
                )
        notes = "; ".join(
            filter(None, [*(f"{name} {format_duration(s)}" for s, name in peers[1:]), self.notes])
        )
        return (
            "| "
            + " | ".join(
                [self.job, self.graph, format_duration(our_seconds), best, ratio, target, notes]
            )
            + " |"
        )


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def describe_machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["a CPU"]
    return (
        f"{processor[0]}, {torch.get_num_threads()} threads, {INSTRUCTION_SET} kernels, "
        f"torch {torch.__version__}, DGL {dgl.__version__}"
    )


def run_part(name: str) -> None:
    torch.manual_seed(0)
    for row in import_module(f".{name}", __package__).rows():
        print(row, flush=True)


def time_job(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    result = job()
    seconds = time.perf_counter() - start
    del result  # freeing it is not part of the job
    return seconds


def race_jobs(jobs: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, float]:
    """Each job's median seconds. Turns alternate, so that a slow spell hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(0.05)  # lets the last contender's threads stop spinning
            turn = [time_job(job)]
            while sum(turn) < 0.2:
                turn.append(time_job(job))
            samples[name].append(statistics.median(turn))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


def get_resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_peak(job: Callable[[], Any]) -> tuple[Any, int]:
    """The job's result, and how far it raised the resident memory at its height."""
    gc.collect()
    free_idle_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = get_resident_bytes("VmRSS")
    result = job()
    return result, get_resident_bytes("VmHWM") - before


def memory_note(matrix: Any, peaks: Mapping[str, int]) -> str:
    size = matrix.indptr.nbytes + matrix.indices.nbytes
    ratios = ", ".join(f"{name} {peak / size:.2f}" for name, peak in peaks.items())
    return f"{matrix.nnz / 1e6:.3g} M entries; peak over result: {ratios}"


def require_close(actual: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """Tensors, or sequences of them, must agree relative to their overall size."""
    for a, b in zip(actual, expected, strict=True):
        a, b = torch.as_tensor(a).cpu(), torch.as_tensor(b).cpu()
        if not (a - b).norm() <= tolerance * b.norm() + 1e-6:
            raise SystemExit(f"the results differ by {(a - b).norm() / b.norm():.2g}")
