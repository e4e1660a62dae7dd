"""One pre-training epoch of each baseline, beside ERM's."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

import subpool_dgl as sp
from subpool_dgl.baselines import BASELINES

from . import graphs
from .measure import Row, format_duration, time_job

CASES = (("acm", "dblp", 40), ("arxiv-time-3", "arxiv-time-4", 12))


def epoch_and_start(
    model: sp.SubgraphClassifier, *pair: sp.GraphData, epochs: int
) -> tuple[float, float]:
    """The mean time of an epoch in the second half, by when StruRW reweights, and the time before
    the first."""
    ends, began = [], time.perf_counter()
    model.set_params(progress=lambda *_: ends.append(time.perf_counter()))
    model.fit(pair[0], target=pair[1], epochs=epochs)
    return float(np.diff(ends[epochs // 2 : epochs + 1]).mean()), ends[1] - began


def rows() -> Iterator[Row]:
    for source, target, epochs in CASES:
        directed = graphs.is_directed(source)
        pair = sp.split(graphs.load(source), 0.6, 0.2), sp.split(graphs.load(target), 0.1, 0)
        erm = sp.SubgraphClassifier(sampler=None, directed=directed)
        plain = statistics.median(epoch_and_start(erm, *pair, epochs=epochs)[0] for _ in range(3))
        yield Row("epoch, erm", source, {"ours": plain})
        for name, method in BASELINES.items():
            model = method(directed=directed)
            epoch, start = np.median(
                [epoch_and_start(model, *pair, epochs=epochs) for _ in range(3)], 0
            )
            predicting = time_job(lambda: model.predict(pair[1]))  # noqa: B023
            others = f"start {format_duration(start)}; predict {format_duration(predicting)}"
            notes = f"{epoch / plain:.1f} ERM epochs; {others}"
            yield Row(f"epoch, {name}", source, {"ours": epoch}, notes=notes)
