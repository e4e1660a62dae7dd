"""Whether a graph of hubs keeps all threads busy: each job against itself on one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import subpool_dgl as sp
from subpool_dgl.data.synthetic import BlockModel

from .measure import Row, race_jobs


def run_on_threads(count: int, job: Callable[[], object]) -> object:
    torch.set_num_threads(count)
    return job()


def rows() -> Iterator[Row]:
    graph = (
        BlockModel(node_count=100_000, degree=4, degree_skew=1.0, feature_count=1)
        .generate_graph(0)
        .graph
    )
    threads = torch.get_num_threads()
    jobs = {
        "`RandomWalk`": partial(sp.RandomWalk(), graph),
        "`KHop(2)`": partial(sp.KHop(2), graph),
        "mean pooling": partial(
            sp.SubgraphPool(), sp.KHop(2)(graph), torch.randn(graph.num_nodes(), 64)
        ),
    }
    for name, job in jobs.items():
        seconds = race_jobs(
            {
                "ours": partial(run_on_threads, threads, job),
                "one thread": partial(run_on_threads, 1, job),
            }
        )
        yield Row(f"{name}, {threads} threads", "hubs, 100,000 nodes", seconds)
