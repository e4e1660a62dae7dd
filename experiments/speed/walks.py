"""RandomWalk, from a DGLGraph to the symmetric matrix."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import dgl
import numpy as np
import scipy.sparse
import torch

import subpool_dgl as sp

from . import graphs
from .measure import Row, measure_peak, memory_note, race_jobs, require_close


def from_traces(traces: torch.Tensor, nodes: int) -> scipy.sparse.csr_matrix:
    """Each node's walks are consecutive, so the traces already are CSR rows, with repeats."""
    visits = traces[:, 1:].int().numpy().reshape(nodes, -1)
    rows = np.concatenate([np.arange(nodes, dtype=np.int32)[:, None], visits], axis=1)
    rows.sort(axis=1)  # far quicker than SciPy's own sort
    indptr = np.arange(0, rows.size + 1, rows.shape[1])
    matrix = scipy.sparse.csr_matrix(
        (np.ones(rows.size, bool), rows.ravel(), indptr), (nodes, nodes)
    )
    matrix.has_sorted_indices = True
    matrix.sum_duplicates()
    return matrix + matrix.T


def sample_with_dgl(graph: dgl.DGLGraph, sampler: sp.RandomWalk) -> scipy.sparse.csr_matrix:
    starts = graph.nodes().repeat_interleave(sampler.walks)
    return from_traces(
        dgl.sampling.random_walk(graph, starts, length=sampler.length, prob=sampler.weight)[0],
        graph.num_nodes(),
    )


def by_torch_cluster(csr: torch.Tensor, sampler: sp.RandomWalk) -> scipy.sparse.csr_matrix:
    import_module("torch_cluster")  # registers its operators
    starts = torch.arange(len(csr)).repeat_interleave(sampler.walks)
    walk = torch.ops.torch_cluster.random_walk
    return from_traces(
        walk(csr.crow_indices().long(), csr.col_indices().long(), starts, sampler.length, 1, 1)[0],
        len(csr),
    )


def race_weighted(graph: dgl.DGLGraph, plain: sp.RandomWalk) -> dict[str, float]:
    sampler, (senders, receivers) = replace(plain, weight="amount"), graph.edges()
    sizes = torch.randn(graph.num_nodes()).exp()
    graph.edata["amount"] = sizes[senders] * sizes[receivers]  # the same in both directions
    jobs = {
        "ours": partial(sampler, graph),
        "DGL + SciPy": partial(sample_with_dgl, graph, sampler),
    }
    require_close([float(jobs["ours"]().nnz)], [float(jobs["DGL + SciPy"]().nnz)], 0.02)
    return race_jobs(jobs, rounds=3)


def rows() -> Iterator[Row]:
    for name, target in (
        ("arxiv-time-5", 10),
        ("twitch-de", 10),
        ("acm", 10),
        ("hubs", 2),
        ("brazil", 1),
    ):
        graph, sampler = graphs.prepare_graph(name), graphs.walk_sampler(name)
        jobs: dict[str, Callable] = {
            "ours": partial(sampler, graph),
            "DGL + SciPy": partial(sample_with_dgl, graph, sampler),
        }
        if find_spec("torch_cluster"):
            csr = graphs.torch_csr(graphs.build_adjacency(name))
            jobs["torch_cluster + SciPy"] = partial(by_torch_cluster, csr, sampler)
        seconds = race_jobs(jobs)
        results = {who: measure_peak(job) for who, job in jobs.items()}
        for result, _ in results.values():
            require_close([float(result.nnz)], [float(results["ours"][0].nnz)], 0.02)
        note = memory_note(results["ours"][0], {who: peak for who, (_, peak) in results.items()})
        yield Row("`RandomWalk`", name, seconds, target, note)
        if target == 10:
            order = torch.randperm(graph.num_edges())
            ends = tuple(end[order] for end in graph.edges())
            jobs["ours"] = partial(sampler, dgl.graph(ends, num_nodes=graph.num_nodes()))
            yield Row("`RandomWalk`, edges in no order", name, race_jobs(jobs), 2)
            yield Row("`RandomWalk`, weighted", name, race_weighted(graph, sampler), 5)
