"""A whole transfer with SP++, from sampling to the score, after the kernels have been compiled."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import subpool_dgl as sp

from .. import graphs
from ..epochs import classifier
from ..expert import ExpertModel
from ..measure import Row, require_close
from ..seed import finetune
from .cuda_graph import GraphedFunction
from .expert import GpuProblem, create_step
from .timing import DEVICE, select_graphs, time_calls

EPOCH_COUNT, ROUND_COUNT = 500, 3
# The two sides draw different walks, so their accuracies differ slightly.
ACCURACY_TOLERANCE = 0.05


def race_transfer(source_name: str, target_name: str) -> Row:
    source = sp.split(graphs.load(source_name), 0.6, 0.2)
    target = sp.split(graphs.load(target_name), 0.1, 0.1)
    create_model = partial(classifier, source_name, device=str(DEVICE))
    start, scores = create_model().fit(source, epochs=0), {}

    def run_library() -> None:
        scores["ours"] = (
            create_model().fit(source, epochs=EPOCH_COUNT).finetune(target).score(target)
        )

    def run_expert() -> None:
        model = ExpertModel(start)
        problems: list[Any] = [GpuProblem(data, "gcn") for data in (source, target)]
        run_step = GraphedFunction(create_step(partial(model.loss, problems[0]), model), DEVICE)
        for _ in range(EPOCH_COUNT):
            run_step()
        pool = problems[1].create_pooling(torch.arange(problems[1].node_count, device=DEVICE))
        with torch.no_grad():
            embeddings = pool(model.encode_nodes(problems[1]))
        scores["expert"] = finetune(model.head, problems[1], embeddings)

    jobs = {"ours": run_library, "expert's script": run_expert}
    rounds = [{name: time_calls(job, 1) for name, job in jobs.items()} for _ in range(ROUND_COUNT)]
    require_close([scores["ours"]], [scores["expert"]], ACCURACY_TOLERANCE)
    seconds = {name: statistics.median(times[name] for times in rounds) for name in jobs}
    return Row("sampling to score", f"{source_name} to {target_name}", seconds, 3)


def measure_rows() -> Iterator[Row]:
    for names in (("arxiv-time-4", "arxiv-time-5"), ("generated-source", "generated-target")):
        if select_graphs(*names):
            yield race_transfer(*names)
