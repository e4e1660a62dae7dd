"""Sampling and the whole job at 1, 3 and 10 times Arxiv. The curves go to build/large/."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import matplotlib
from matplotlib.figure import Figure

import subpool_dgl as sp
from subpool_dgl.diagnostics.charts import STYLE

from .large import DIRECTORY, SCALES, get_graph_path
from .measure import Row, race_jobs

SAMPLERS = {
    "RandomWalk()": sp.RandomWalk(seed=0),
    "KHop(1)": sp.KHop(1),
    "KHop(2, 256)": sp.KHop(2, max_neighbors=256, seed=0),
}
# The peak that the kernel keeps for a child would start from its parent's.
JOB = """
import atexit, sys
from subpool_dgl.cli import main
from experiments.speed.measure import get_resident_bytes
atexit.register(lambda: print(get_resident_bytes("VmHWM")))
main(sys.argv[1:])
"""
FLAGS = "--method sp++ --batch-size 1024 --source-train 0.6 --target-train 0.1 --no-verdict"


def time_command(scale: int, flags: str = FLAGS) -> tuple[float, float, float]:
    """The command's seconds, its peak in GB with the mapped features' pages, and its accuracy."""
    graphs = f"--source {get_graph_path(scale, 0)} --target {get_graph_path(scale, 1)}"
    arguments = f"transfer {graphs} {flags} --json {DIRECTORY}/job.json".split()
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", JOB, *arguments], text=True)
    seconds, score = (
        time.perf_counter() - start,
        json.loads((DIRECTORY / "job.json").read_text())["mean"],
    )
    return seconds, int(printed.split()[-1]) / 1e9, score


def rows() -> Iterator[Row]:
    per_entry: dict[str, list[float]] = {name: [] for name in SAMPLERS}
    jobs = []
    for scale in SCALES:
        graph = sp.load(get_graph_path(scale)).graph
        for name, sampler in SAMPLERS.items():
            entries, seconds = (
                sampler(graph).nnz,
                race_jobs({"ours": partial(sampler, graph)}, rounds=3),
            )
            per_entry[name].append(1e9 * seconds["ours"] / entries)
            growth = per_entry[name][-1] / per_entry[name][0]
            each = f"{per_entry[name][-1]:.3g} ns each, {growth:.2f} times that at 1x"
            notes = f"{entries / 1e6:.3g} M entries, {each}"
            yield Row(name, f"{scale}x Arxiv", seconds, notes=notes)
        jobs.append(job := time_command(scale))
        yield Row(
            "whole job",
            f"{scale}x Arxiv",
            {"ours": job[0]},
            notes=f"peak {job[1]:.2f} GB; accuracy {job[2]:.1f}",
        )
    seconds_taken, peaks, _ = zip(*jobs, strict=True)
    draw_curves(
        {
            "Sampling (ns per entry)": per_entry,
            "Whole job (s)": {"": seconds_taken},
            "Its peak memory (GB)": {"": peaks},
        }
    )


@matplotlib.rc_context(STYLE)
def draw_curves(panels: dict[str, dict]) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name, values in lines.items():
            axes.plot(SCALES, values, "o-", label=name)
        axes.set(title=title, xlabel="times Arxiv", xticks=SCALES, ylim=(0, None))
        if len(lines) > 1:
            axes.legend()
    figure.savefig(DIRECTORY / "scaling.png", dpi=110, metadata={"Software": None})
