"""The reasons of a thousand nodes, in a graph of Arxiv's size. Its features are generated."""

from collections.abc import Iterator
from functools import partial

import subpool_dgl as sp

from . import graphs
from .measure import Row, race_jobs

TARGET_SECONDS = 5


def rows() -> Iterator[Row]:
    source, target = graphs.load("arxiv-time-1"), sp.split(graphs.load("arxiv-time-5"), 0.02, 0.01)
    models = {
        "auto": sp.AutoTransfer().fit(source, target),
        "sp++": sp.SubgraphClassifier().fit(source, epochs=20),
    }
    for name, model in models.items():
        # The top of a queue: such nodes lie together, and have many links.
        ids = model.predict_log_proba(target)[:, 16].topk(1000).indices
        jobs = {"ours": partial(model.explain, target, ids), "": partial(model.predict, target)}
        seconds, predicting = race_jobs(jobs, rounds=3).values()
        note = f"{seconds / predicting:.1f} times a prediction for all nodes"
        note += f"; missed the target of {TARGET_SECONDS} s" * (seconds > TARGET_SECONDS)
        yield Row(
            f"reasons of 1,000 nodes, `{name}`", "arxiv-time-5", {"ours": seconds}, notes=note
        )
