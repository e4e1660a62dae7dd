"""KHop(2), against SciPy's square of an adjacency matrix that was built beforehand.

SciPy's product is single-threaded. The parallel peer, python-graphblas, has no Python 3.15 build.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse

import subpool_dgl as sp

from . import graphs
from .measure import Row, measure_peak, memory_note, race_jobs


def by_scipy(steps: scipy.sparse.csr_matrix) -> scipy.sparse.csr_matrix:
    return steps @ steps  # its rows are left unsorted, in its favour


def rows() -> Iterator[Row]:
    cases = [
        ("twitch-de", False, 4),
        ("arxiv-time-5", True, 4),
        ("arxiv-time-5", False, 4),
        ("hubs", False, 2),
        ("brazil", False, 1),
    ]
    for name, directed, target in cases:
        steps = graphs.build_adjacency(name, directed).T.tocsr()
        jobs: dict[str, Callable] = {
            "ours": partial(
                sp.KHop(2, "in" if directed else "both"), graphs.prepare_graph(name, directed)
            ),
            "SciPy": partial(by_scipy, steps),
        }
        seconds = race_jobs(jobs, rounds=3)
        matrix, own_peak = measure_peak(jobs["ours"])
        square, scipy_peak = measure_peak(jobs["SciPy"])
        square.sort_indices()
        if not (
            np.array_equal(square.indptr, matrix.indptr)
            and np.array_equal(square.indices, matrix.indices)
        ):
            raise SystemExit("the matrices differ")
        note = memory_note(matrix, {"ours": own_peak, "SciPy": scipy_peak})
        del matrix, square
        yield Row("`KHop(2)`", name + (", directed" if directed else ""), seconds, target, note)
