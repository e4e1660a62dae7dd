"""One pre-training epoch with SP++, against an expert's script and a plain DGL one."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import subpool_dgl as sp

from . import graphs
from .expert import BACKBONES, ExpertModel, ExpertProblem, fused_adamw
from .measure import Row, require_close
from .plain_dgl import PlainModel, Problem, create_adamw, run_step

CASES = [
    ("gcn", "acm", 4),
    ("gcn", "arxiv-time-4", 5),
    *((kind, name, 2) for kind in ("sage", "gat", "sgc") for name in ("acm", "arxiv-time-4")),
    *(("gcn", name, 2) for name in ("twitch-de", "hubs", "brazil")),
]


def classifier(name: str, backbone: Any = "gcn", device: str = "cpu") -> sp.SubgraphClassifier:
    return sp.SubgraphClassifier(
        backbone, graphs.walk_sampler(name), directed=graphs.is_directed(name), device=device
    )


def time_epoch(model: sp.SubgraphClassifier, data: sp.GraphData, epochs: int) -> float:
    """The median time between the ends of two epochs of `fit`."""
    ends = []

    def record(*_: int) -> None:
        ends.append(time.perf_counter())

    model.set_params(progress=record).fit(data, epochs=epochs)
    return float(np.median(np.diff(ends)))


def time_peer_epoch(epoch: Callable[[], float], epochs: int) -> tuple[float, list[float]]:
    ends, losses = [time.perf_counter()], []
    for _ in range(epochs):
        losses.append(epoch())
        ends.append(time.perf_counter())
    return float(np.median(np.diff(ends))), losses


def race_epochs(name: str, backbone: Any) -> dict[str, float]:
    data = sp.split(graphs.load(name), 0.6, 0.2)
    model, problem = classifier(name, backbone), Problem(data)
    plain = PlainModel(model.fit(data, epochs=0))
    peers = {
        "plain DGL": partial(_run_epoch, create_adamw(plain), lambda: problem.loss(plain(problem)))
    }
    if backbone in BACKBONES:
        expert = ExpertModel(model)
        loss = partial(expert.loss, ExpertProblem(data, backbone))
        peers["expert's script"] = partial(_run_epoch, fused_adamw(expert), loss)
    seconds: dict[str, list[float]] = defaultdict(list)
    losses: dict[str, list[float]] = defaultdict(list)
    for _ in range(3):
        is_large = data.graph.num_nodes() > 50_000
        seconds["ours"].append(time_epoch(model, data, 15 if is_large else 100))
        for peer, epoch in peers.items():
            median, more = time_peer_epoch(epoch, 5 if is_large or peer == "plain DGL" else 30)
            seconds[peer].append(median)
            losses[peer] += more
    for peer_values in losses.values():
        require_close(model.history_["fit"].losses[:15], peer_values[:15])
    return {contender: statistics.median(turns) for contender, turns in seconds.items()}


def _run_epoch(optimizer: Any, loss: Callable[[], Any]) -> float:
    return run_step(optimizer, loss())


def rows() -> Iterator[Row]:
    for backbone, name, target in CASES:
        yield Row(f"epoch, {backbone.upper()}", name, race_epochs(name, backbone), target)
