"""A pre-training epoch with SP++, against the expert's script and its replay as a CUDA graph."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import subpool_dgl as sp

from .. import graphs
from ..epochs import classifier
from ..expert import ExpertModel
from ..measure import Row, format_duration, require_close
from .cuda_graph import GraphedFunction
from .expert import GpuProblem, create_step, get_entries
from .timing import DEVICE, race_jobs, select_graphs

FIRST_EPOCH, LAST_EPOCH = 40, 360


def time_epoch(model: sp.SubgraphClassifier, data: sp.GraphData, **options: Any) -> float:
    """Return the mean seconds of an epoch inside `fit`."""
    timestamps = []

    def record_time(epoch: int, epochs: int) -> None:
        if epoch in (FIRST_EPOCH, LAST_EPOCH):
            torch.cuda.synchronize()
            timestamps.append(time.perf_counter())

    model.set_params(progress=record_time).fit(data, epochs=LAST_EPOCH, **options)
    return (timestamps[1] - timestamps[0]) / (LAST_EPOCH - FIRST_EPOCH)


def race_epoch(name: str, backbone: str) -> Row:
    data, model = sp.split(graphs.load(name), 0.6, 0.2), classifier(name, backbone, str(DEVICE))
    problem: Any = GpuProblem(data, backbone, get_entries(graphs.walk_matrix(name)))
    model.fit(data, epochs=0)
    eager, graphed = (
        create_step(partial(expert.loss, problem), expert)
        for expert in (ExpertModel(model), ExpertModel(model))
    )
    peers: dict[str, Any] = {
        "expert's script": eager,
        "expert's CUDA graph": GraphedFunction(graphed, DEVICE),
    }
    validated_seconds = time_epoch(model, data, validation=data)
    seconds = time_epoch(model, data)
    for run_step in peers.values():
        require_close(model.history_["fit"].losses[:15], [run_step().item() for _ in range(15)])
    note = f"ours with validation {format_duration(validated_seconds)}"
    return Row(f"epoch, {backbone.upper()}", name, {"ours": seconds, **race_jobs(peers)}, 2, note)


def measure_rows() -> Iterator[Row]:
    for name in select_graphs("acm", "arxiv-time-4", "generated-small", "generated-source"):
        yield race_epoch(name, "gcn")
    for name in select_graphs("acm", "arxiv-time-4"):
        yield race_epoch(name, "sage")
