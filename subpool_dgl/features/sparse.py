"""Sparse features, which are converted to dense only when a consumer needs that."""

import math

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ..cache import Cache
from ..memory import check_memory
from ..nn.constants import Constants
from ..ops import Pattern
from ..sparse.product import SparseMatrix


class SparseConstants(Constants):
    """`Constants` that are given as CSR, with no dense tensor for the base's constructor."""

    def __init__(self, rows: scipy.sparse.csr_array, device: torch.device) -> None:
        self.rows, self.device, self.sparse = rows, device, to_sparse_matrix(rows)
        self._shared_cache = Cache()

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return self._shared_cache.get_or_compute("values", lambda: to_dense_tensor(self.rows))


def to_sparse_matrix(rows: scipy.sparse.csr_array) -> SparseMatrix:
    """Return `rows` as a differentiable operator. Their indices are sorted in place."""
    rows.sort_indices()
    arrays = rows.indptr.astype(np.int64), rows.indices.astype(np.int32)
    return SparseMatrix(Pattern(arrays, rows.shape[1]), rows.data)


def to_dense_tensor(rows: scipy.sparse.csr_array) -> Tensor:
    description = f"features of shape {rows.shape}, as dense float32,"
    check_memory(4 * math.prod(rows.shape), description, "use fewer, or a built-in backbone")
    return torch.from_numpy(rows.toarray())


def to_scipy_csr(values: Tensor) -> scipy.sparse.csr_array:
    """Return a matrix in any of torch's sparse layouts as float32 CSR without explicit zeros."""
    if values.dense_dim():
        values = values.to_dense()
    entries = values.cpu().to_sparse_coo().coalesce()
    arrays = entries.values().float().numpy(), tuple(entries.indices().numpy())
    rows = scipy.sparse.csr_array(arrays, tuple(values.shape))
    rows.eliminate_zeros()
    return rows


def get_sparse_rows(features: Constants) -> scipy.sparse.csr_array:
    """Return the features as CSR, whichever layout they have."""
    if features.sparse is None:
        return scipy.sparse.csr_array(features.values.cpu().numpy())
    pattern = features.sparse.pattern
    arrays = features.sparse.compute_values(np.float32), pattern.indices, pattern.indptr
    return scipy.sparse.csr_array(arrays, (pattern.row_count, pattern.column_count))
