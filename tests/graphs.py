"""Graphs and oracles that several test files use."""

import subprocess
import sys
import textwrap

import dgl
import numpy as np
import scipy.sparse
import torch
from hypothesis import strategies as st

import subpool_dgl as sp
from subpool_dgl.data.synthetic import BlockModel


def build_graph(edges, nodes, idtype=torch.int64):
    ends = torch.tensor(edges, dtype=idtype).reshape(-1, 2)
    return dgl.graph((ends[:, 0].contiguous(), ends[:, 1].contiguous()), num_nodes=nodes)


@st.composite
def small_graphs(draw):
    nodes = draw(st.integers(1, 140))
    node = st.integers(0, nodes - 1)
    return build_graph(draw(st.lists(st.tuples(node, node), max_size=200)), nodes)


def random_graph(nodes, edges, seed=0, skew=1.0):
    """Directed, with loops and parallel edges. A higher `skew` makes hubs."""
    random = np.random.default_rng(seed)
    ends = (
        random.integers(nodes, size=edges),
        (random.random(edges) ** skew * nodes).astype(np.int64),
    )
    return dgl.graph(tuple(map(torch.from_numpy, ends)), num_nodes=nodes)


def star(leaves):
    return dgl.graph((torch.zeros(leaves, dtype=torch.int64), torch.arange(1, leaves + 1)))


def steps(graph, direction):
    """SciPy's matrix of where one step leads."""
    sources, destinations = (end.numpy() for end in graph.edges())
    shape = (graph.num_nodes(),) * 2
    forward = scipy.sparse.csr_matrix((np.ones(len(sources), bool), (sources, destinations)), shape)
    return {"out": forward, "in": forward.T, "both": forward + forward.T}[direction].tocsr()


def within_hops(graph, k, direction="both"):
    step = steps(graph, direction)
    reached = scipy.sparse.identity(graph.num_nodes(), dtype=bool, format="csr")
    for _ in range(k):
        reached = reached + reached @ step
    reached.sort_indices()
    return reached


def list_rows(matrix):
    return [
        row.tolist()
        for row in np.split(np.asarray(matrix.indices), np.asarray(matrix.indptr)[1:])[:-1]
    ]


def prepared_by_dgl(graph, directed=False):
    graph = dgl.graph(graph.edges(), num_nodes=graph.num_nodes())
    graph = graph if directed else dgl.add_reverse_edges(graph)
    return dgl.add_self_loop(dgl.to_simple(dgl.remove_self_loop(graph)))


def pair(nodes=300, **settings):
    """A small source and target with masks, which a model learns in a few epochs."""
    settings = {
        "node_count": nodes,
        "feature_count": 8,
        "signal": 2.0,
        "homophily": 0.9,
        **settings,
    }
    source = BlockModel(degree=6, **settings).generate_graph(1, "source")
    target = BlockModel(degree=3, degree_skew=0.5, **settings).generate_graph(2, "target")
    return sp.split(source, 0.6, 0.2), sp.split(target, 0.2, 0.2)


def edited(data, **ndata):
    """A bare copy of the graph with other node data. None removes an entry."""
    graph = getattr(data, "graph", data).local_var()
    for name, value in ndata.items():
        if value is None:
            del graph.ndata[name]
        else:
            graph.ndata[name] = value
    return graph


def run_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout
