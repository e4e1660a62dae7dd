"""The benchmark's graphs, and their prepared forms for the peers."""

import os
from functools import cache, partial
from pathlib import Path

import dgl
import numpy as np
import scipy.sparse
import torch

import subpool_dgl as sp
from subpool_dgl.data.datasets.arxiv import time_period
from subpool_dgl.data.synthetic import BlockModel

_ARXIV_LIKE = partial(
    BlockModel, class_prior=(1 / 40,) * 40, homophily=0.65, degree_skew=0.6, feature_count=128
)
# The generators, with their seeds.
GENERATED = {
    "hubs": (BlockModel(node_count=20_000, degree=4, degree_skew=1.0, feature_count=128), 0),
    "generated-small": (
        BlockModel(node_count=12_000, degree=40, degree_skew=0.6, feature_count=64),
        0,
    ),
    "generated-source": (_ARXIV_LIKE(node_count=60_000, degree=8, signal=1.5), 1),
    "generated-target": (_ARXIV_LIKE(node_count=100_000, degree=6, signal=1.5), 2),
}


@cache
def load(name: str) -> sp.GraphData:
    """A named dataset, Arxiv with generated features, or one of `GENERATED`."""
    if name in GENERATED:
        generator, seed = GENERATED[name]
        return generator.generate_graph(seed, name)
    if not name.startswith("arxiv-time-"):
        return sp.load(name)
    directory = Path(os.environ["SUBPOOL_DATA"], "ogbn_arxiv", "raw")
    edges, labels, years = (
        torch.from_numpy(np.loadtxt(directory / f"{file}.csv.gz", np.int64, delimiter=","))
        for file in ("edge", "node-label", "node_year")
    )
    whole = dgl.graph(tuple(edges.T.contiguous()), num_nodes=len(labels))
    random = torch.Generator().manual_seed(0)
    features = torch.randn(len(labels), 128, generator=random)
    features += 0.16 * torch.randn(40, 128, generator=random)[labels]
    whole.ndata.update(feat=features, label=labels, year=years)
    return time_period(whole, int(name[-1]))


def is_directed(name: str) -> bool:
    return name.startswith("arxiv")


def walk_sampler(name: str) -> sp.RandomWalk:
    return (
        sp.RandomWalk(3, 50, "out", seed=0) if is_directed(name) else sp.RandomWalk(3, 100, seed=0)
    )


def build_adjacency(name: str, directed: bool | None = None) -> scipy.sparse.csr_matrix:
    """Merged, with a loop on each node, as the protocol has it."""
    graph = load(name).graph
    ends, nodes = tuple(end.numpy() for end in graph.edges()), graph.num_nodes()
    matrix = scipy.sparse.csr_matrix((np.ones(len(ends[0]), bool), ends), (nodes, nodes))
    if not (is_directed(name) if directed is None else directed):
        matrix = matrix + matrix.T
    return matrix + scipy.sparse.identity(nodes, bool, "csr")


def prepare_graph(name: str, directed: bool | None = None) -> dgl.DGLGraph:
    # From COO: DGL's GATConv fails in its backward pass on a graph that was made from CSR.
    return build_formats(dgl.from_scipy(build_adjacency(name, directed).tocoo()))


def build_formats(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """As DGL runs fastest: 32-bit ids, and every format built beforehand."""
    graph = graph.int()
    graph.create_formats_()
    return graph


def walk_matrix(name: str) -> sp.PoolingMatrix:
    return walk_sampler(name)(prepare_graph(name))


def torch_csr(matrix: scipy.sparse.spmatrix) -> torch.Tensor:
    csr = matrix.tocsr().astype(np.float32)
    indptr, indices, values = map(torch.from_numpy, (csr.indptr, csr.indices, csr.data))
    return torch.sparse_csr_tensor(indptr, indices, values, csr.shape)
