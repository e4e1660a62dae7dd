"""What the commands print: progress, and the result table."""

import io
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

lazy from tqdm import tqdm

lazy from ..data.graph_data import GraphData
lazy from ..estimators.estimator import UNKNOWN_HISTORY, Estimator
lazy from ..evaluation.compare import Summary
lazy from ..evaluation.job import Job
lazy from ..features.labels import read_labels

MAX_PRINTED_MEMBERS = 5
SECONDS_BETWEEN_LINES = 30.0


class DeferredErrorStream:
    """A stream whose failure, as on a full disk or a closed pipe, waits until the work is done."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream, self.failure = stream or io.StringIO(), ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        self._call_stream(self.stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_stream(self.stream.flush)

    def raise_deferred_error(self) -> None:
        self.flush()
        if self.failure:
            raise OSError(f"cannot write to standard output: {self.failure}")

    def _call_stream(self, action: Callable[..., Any], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = error.strerror or str(error)
            # What is still buffered would fail again when Python ends.
            with suppress(OSError), open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), self.stream.fileno())


@contextmanager
def track_progress(unit: str) -> Iterator[Callable[..., None]]:
    """Gives `show(done, total, what)`: a bar on a terminal, and else a line now and then."""
    is_finished, is_terminal = threading.Event(), sys.stderr.isatty()

    def update_progress(done: int, total: int, description: str | None = None) -> None:
        bar.total, bar.desc = total, description or bar.desc
        bar.n = done
        if is_terminal and (description or not done % 10 or unit == "run"):
            bar.refresh()

    def print_lines() -> None:
        while not is_finished.wait(SECONDS_BETWEEN_LINES):
            counts = " {n_fmt}/{total_fmt} {unit}s" if bar.total else ""
            line = {**bar.format_dict, "bar_format": f"{{desc}}{counts}, {{elapsed}}"}
            print(bar.format_meter(**line), file=sys.stderr, flush=True)

    file: Any = sys.stderr if is_terminal else io.StringIO()
    # tqdm hides its bar on a terminal that reports no size.
    with tqdm(unit=unit, leave=False, file=file, ncols=80, nrows=20) as bar:
        if not is_terminal:
            threading.Thread(target=print_lines, daemon=True).start()
        try:
            yield update_progress
        finally:
            is_finished.set()


def print_graph_summary(role: str, data: GraphData) -> None:
    label_count = int((read_labels(data) >= 0).sum())
    graph = data.graph
    size = f"{graph.num_nodes():,} nodes, {graph.num_edges():,} edges"
    print(f"{role} {data.name}: {size}, {label_count:,} labels")
    for note in data.notes:
        print(f"  {note}")


def print_table(job: Job, summaries: Sequence[Summary]) -> None:
    first, rows = summaries[0].runs[0], [summary.to_row() for summary in summaries]
    if first.overlap:
        repeating = first.overlap.repeating
        print(
            f"{first.overlap.nodes:,} labelled nodes are not in the score, since the model "
            + (
                "may have seen their labels."
                if math.isnan(repeating)
                else f"saw an earlier label of theirs. It scores {first.overlap.score:.2f} there, "
                f"and repeating that label scores {repeating:.2f}."
            )
        )
    if job.start and not job.start.label_record.is_complete:
        print(f"No score: {UNKNOWN_HISTORY}.")
        return
    if first.held_out is None or math.isnan(rows[0]["mean"]):
        print(f"No score: {job.target.name} has too few held-out labels to give {job.metric.name}.")
        return
    lines = [("method", f"{job.metric.name} (%)", "majority class", "seeds", "seconds per seed")]
    for row in rows:
        seeds = len(row["runs"])
        score = f"{row['mean']:.2f}" + f" ± {row['std']:.2f}" * (seeds > 1)
        lines.append(
            (row["method"], score, f"{row['majority']:.2f}", str(seeds), f"{row['seconds']:.1f}")
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("", *("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines), "", sep="\n")
    scoring_method = (
        "cross-fitted" if job.is_cross_fitted and job.settings.finetune != "none" else "held-out"
    )
    scored = f"Scored on {len(first.held_out.ids):,} {scoring_method} labels"
    if len(summaries) == 1 and first.is_representative:
        low, high = first.held_out.compute_interval(job.metric)
        owner = f"seed {first.seed}'s" if len(summaries[0].runs) > 1 else "the"
        scored += f"; {owner} 95% interval is {low:.1f} to {high:.1f}"
    print(f"{scored}.")
    for note in {summary.note for summary in summaries} - {""}:
        print(f"Note: {note}.")


def print_members(model: Estimator) -> None:
    """What AutoTransfer kept, and what it had to leave out."""
    members = sorted((c for c in model.candidates_ if c.weight), key=lambda c: -c.weight)
    for candidate in members[:MAX_PRINTED_MEMBERS]:
        print(f"{candidate.weight:4.0%} {candidate.name}")
    if others := members[MAX_PRINTED_MEMBERS:]:
        print(f"{sum(c.weight for c in others):4.0%} {len(others)} more")
    for candidate in (c for c in model.candidates_ if c.left_out):
        print(f"Left out {candidate.name}: {candidate.left_out}")
