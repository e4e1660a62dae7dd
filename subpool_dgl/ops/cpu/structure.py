"""The samplers, and the other kernels that build CSR arrays. They always run on the host.

Every row that they return is ascending. Those with `max_entries` raise an OverflowError, whose
argument is the estimated entry count, if the result would be larger.
"""

import numpy as np
from torch import Tensor

from .extension import call_kernel, kernels

# int64 indptr and int32 indices.
type CsrArrays = tuple[np.ndarray, np.ndarray]
# The same, followed by the column count.
type CsrView = tuple[np.ndarray, np.ndarray, int]


def build_adjacency(
    rows: np.ndarray, columns: np.ndarray, node_count: int, symmetric: bool, add_loops: bool
) -> CsrArrays:
    """Merge (row, column) pairs into CSR. Raises ValueError for an id that is out of range."""
    return call_kernel(kernels.build_adjacency, rows, columns, node_count, symmetric, add_loops)


def sample_khop(
    graph: CsrView, hop_count: int, max_neighbors: int, seed: int, max_entries: int
) -> CsrArrays:
    """Return each node with those within `hop_count` steps, or a uniform sample of them."""
    return call_kernel(kernels.sample_khop, graph, hop_count, max_neighbors, seed, max_entries)


def sample_random_walks(
    graph: CsrView,
    weights: np.ndarray | None,
    length: int,
    walk_count: int,
    seed: int,
    symmetric: bool,
    max_entries: int,
) -> CsrArrays:
    """Return each node with those that its walks visit. `weights` has a float64 per entry."""
    plan = length, walk_count, seed, symmetric
    return call_kernel(kernels.sample_random_walks, graph, weights, plan, max_entries)


def transpose_csr(matrix: CsrView, permutation: np.ndarray | None = None) -> CsrArrays:
    """Return the transpose. `permutation` receives each of its entries' index in `matrix`."""
    return call_kernel(kernels.transpose, matrix, permutation)


def symmetrize_csr(matrix: CsrView) -> CsrArrays:
    return call_kernel(kernels.symmetrize, matrix, 2**60)


def select_rows(matrix: CsrView, row_ids: np.ndarray) -> CsrArrays:
    return call_kernel(kernels.select_rows, matrix, row_ids)


def sample_rows(
    matrix: CsrView, row_ids: np.ndarray, sample_size: int, seed: int
) -> tuple[CsrArrays, np.ndarray]:
    """Keep each row's diagonal entry and a uniform sample of `sample_size` of all its entries.

    Returns:
        The rows, and each of their entries' inverse inclusion probability.
    """
    row_sizes = matrix[0][row_ids + 1] - matrix[0][row_ids]
    weights = np.empty(row_sizes.clip(max=sample_size + 1).sum())
    arrays = call_kernel(kernels.sample_rows, matrix, row_ids, sample_size, seed, weights)
    return arrays, weights[: len(arrays[1])]


def compact_columns(matrix: CsrView) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices renumbered over the non-empty columns, and those columns' ids."""
    indices = np.empty_like(matrix[1])
    column_ids = np.empty(min(len(indices), matrix[2]), np.int64)
    column_count = call_kernel(kernels.compact_columns, matrix, indices, column_ids)
    return indices, column_ids[:column_count]


def locate_entries(matrix: CsrView, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the index of each (row, column) among the entries. All of them must exist."""
    entry_indices = np.empty(len(rows), np.int64)
    call_kernel(kernels.locate_entries, matrix, rows, columns, entry_indices)
    return entry_indices


def build_bitmap(matrix: CsrView) -> np.ndarray:
    """Return uint64 words, where `words[i, row]` has a bit per column from `64 * i` on."""
    words = np.empty((-(-matrix[2] // 64), len(matrix[0]) - 1), np.uint64)
    call_kernel(kernels.build_bitmap, matrix, words)
    return words


def find_nonzeros(x: Tensor, max_entries: int) -> CsrArrays:
    return call_kernel(kernels.find_nonzeros, x, max_entries)


def equals_sparse(x: Tensor, matrix: CsrView, values: np.ndarray) -> bool:
    """Return whether the dense `x` is the matrix with these non-zero `values`."""
    return call_kernel(kernels.equals_sparse, x, matrix, values)
