"""The matrix that says which nodes are pooled into which."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
lazy import dgl

from ..cache import Cache
from ..errors import InputError, check_count
from ..ops import Pattern
from .adjacency import MAX_NODES, read_edges, to_integer_array
from .product import SparseMatrix

# The attributes under their keys in a pickle. Users store those, so the keys must not change.
_PICKLE_KEYS = {
    "pattern": "pattern",
    "device": "device",
    "_centres": "_centers",
    "_all_sizes": "_node_sizes",
    "_scales": "_sampling_weights",
}


class PoolingMatrix(Cache):
    """CSR whose row i lists the nodes pooled into center i: ascending, distinct, and with i.

    Get one from a sampler, or from `from_scipy`. It is immutable, so do not write to its tensors.
    """

    def __init__(self, pattern: Pattern) -> None:
        if not isinstance(pattern, Pattern):
            raise InputError("build a PoolingMatrix with a sampler or PoolingMatrix.from_scipy")
        self.pattern = pattern
        self.device = torch.device("cpu")
        # In a subset of the rows: the column of each row's center.
        self._centers: np.ndarray | None = None
        # For each column, the size of that node's row in the whole matrix.
        self._node_sizes = pattern.row_sizes
        # In sampled rows: each entry's inverse inclusion probability.
        self._sampling_weights: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _PICKLE_KEYS.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[key] for key, name in _PICKLE_KEYS.items()})

    @classmethod
    def from_scipy(cls, matrix: Any) -> PoolingMatrix:
        """Return the matrix whose row i pools i and the columns where `matrix` is not zero."""
        if not scipy.sparse.issparse(matrix):
            raise InputError(f"expected a SciPy sparse matrix, not {type(matrix).__name__}")
        return cls(read_edges(matrix).build_pattern("out", add_loops=True))

    @property
    def indptr(self) -> Tensor:
        """Where each row starts in `indices`, as int64."""
        return self.pattern.get_indptr(self.device)

    @property
    def indices(self) -> Tensor:
        """The members of all rows, as int32."""
        return self.pattern.get_indices(self.device)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of centers, and that of the graph's nodes."""
        return self.pattern.shape

    @property
    def nnz(self) -> int:
        """The number of members, over all rows."""
        return self.pattern.entry_count

    @property
    def centers(self) -> np.ndarray:
        """The column of each row's center."""
        return np.arange(self.shape[0]) if self._centers is None else self._centers

    @property
    def center_selector(self) -> SparseMatrix | None:
        """Selects each row's center from a row per column. It is None for a whole matrix."""
        if (centers := self._centers) is None:
            return None
        return self.get_or_compute(
            "centers", lambda: SparseMatrix.create_selection(centers, self.shape[1])
        )

    def to(self, device: str | torch.device, non_blocking: bool = False) -> PoolingMatrix:
        """Return the same matrix on `device`. Pooling moves it by itself, once."""
        moved = self.copy_without_cache()
        moved.device = torch.empty(0, device=device).device
        return self if moved.device == self.device else moved

    def rows(
        self, ids: Any, sample: int | None = None, *, generator: torch.Generator | None = None
    ) -> PoolingMatrix:
        """Return the matrix that pools to just these rows of the whole result.

        Args:
            ids: row ids or a boolean mask.
            sample: keep each row's center and this many drawn entries, weighted so that the linear
                modes are unbiased.
            generator: a CPU generator for that sample, in place of torch's default one.
        """
        row_ids, subset = self._parse_row_ids(ids), self.copy_without_cache()
        if sample is None:
            subset.pattern = self.pattern.select_rows(row_ids)
            if self._sampling_weights is not None:
                weighted = SparseMatrix(self.pattern, self._sampling_weights)
                subset._sampling_weights = weighted.select_rows(row_ids).values
        else:
            check_count("sample", sample, 1, MAX_NODES)
            if self._centers is not None:
                raise InputError("only a whole matrix can be sampled, not a part of one")
            subset.pattern, subset._sampling_weights = self.pattern.sample_rows(
                row_ids, int(sample), generator
            )
        subset._centers = row_ids if self._centers is None else self._centers[row_ids]
        return subset

    def compact_columns(self) -> tuple[PoolingMatrix, np.ndarray]:
        """Return the matrix without its empty columns, and the nodes of the remaining ones."""
        compact = self.copy_without_cache()
        compact.pattern, node_ids = self.pattern.compact_columns()
        compact._node_sizes = self._node_sizes[node_ids]
        if self._centers is not None:
            compact._centers = node_ids.searchsorted(self._centers)
        return compact, node_ids

    def select_centers(self, x: Tensor) -> Tensor:
        """Return the row of `x` for each row's center."""
        selector = self.center_selector
        return x if selector is None else selector(x)

    def get_normalized(self, mode: str) -> SparseMatrix:
        """Return the linear map of "sum", "mean" or "gcn" pooling."""
        return self.get_or_compute(mode, lambda: self.compute_normalized(mode, self._node_sizes))

    def compute_normalized(
        self, mode: str, column_degrees: np.ndarray, center_degrees: np.ndarray | None = None
    ) -> SparseMatrix:
        """Return `get_normalized(mode)` for other degrees. Both arrays have a value per column."""
        degrees = (self._node_sizes if center_degrees is None else center_degrees)[self.centers]
        weights = self._sampling_weights
        if mode != "gcn":
            return SparseMatrix(self.pattern, weights, 1 / degrees if mode == "mean" else None)
        row_scales = 1 / np.sqrt(degrees)
        if len(column_degrees) <= self.nnz:
            return SparseMatrix(self.pattern, weights, row_scales, 1 / np.sqrt(column_degrees))
        # A few rows of a large graph must not pay for all of its columns.
        values = (1 if weights is None else weights) / np.sqrt(column_degrees[self.pattern.indices])
        return SparseMatrix(self.pattern, values, row_scales)

    def to_scipy(self) -> scipy.sparse.csr_matrix:
        """Return the same rows as a SciPy CSR matrix of ones."""
        indices, indptr = self.pattern.indices.copy(), self.pattern.indptr.copy()
        return scipy.sparse.csr_matrix((np.ones(self.nnz, np.float32), indices, indptr), self.shape)

    def to_dgl(self) -> dgl.DGLGraph:
        """Return a CPU graph with an edge from each member to its center, ordered as `indices`.

        A subset of the rows gives a block, whose destination nodes are those rows.
        """
        arrays = self.pattern.indices, self.pattern.compute_entry_rows()
        endpoints = tuple(torch.from_numpy(ids.astype(np.int64)) for ids in arrays)
        with torch.device("cpu"):  # DGL creates tensors on torch's default device
            if self._centers is None:
                return dgl.graph(endpoints, num_nodes=self.shape[0])
            return dgl.create_block(endpoints, self.shape[1], self.shape[0])

    def __repr__(self) -> str:
        return f"PoolingMatrix(shape={self.shape}, nnz={self.nnz}, device='{self.device}')"

    def _parse_row_ids(self, ids: Any) -> np.ndarray:
        row_count = self.shape[0]
        if getattr(ids, "dtype", None) in (torch.bool, np.dtype(bool)):
            if tuple(ids.shape) != (row_count,):
                raise InputError(
                    f"a row mask must have shape ({row_count},), not {tuple(ids.shape)}"
                )
            ids = torch.as_tensor(ids, device="cpu").nonzero()[:, 0]
        ids = to_integer_array(ids, "row ids").astype(np.int64)
        if ids.ndim != 1:
            raise InputError(f"row ids must have one dimension, not shape {ids.shape}")
        invalid_ids = ids[(ids < 0) | (ids >= row_count)]
        if len(invalid_ids):
            raise InputError(f"row id {invalid_ids[0]} is out of range for {row_count} rows")
        return ids
