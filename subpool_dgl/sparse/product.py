"""Sparse matrices that are applied like functions."""

from typing import Self

import numpy as np
from torch import Tensor

from ..ops import CsrMatrix, Pattern, spmm


class SparseMatrix(CsrMatrix):
    @classmethod
    def create_selection(cls, row_ids: np.ndarray, row_count: int) -> Self:
        """Return the matrix that maps `x` to `x[row_ids]`, with a reproducible gradient."""
        return cls(Pattern.create_selection(row_ids, row_count))

    def __call__(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return `self @ x`. `weights` multiply the entries as in `spmm`, and get a gradient."""
        return spmm(self, x, weights)

    def select_rows(self, row_ids: np.ndarray) -> SparseMatrix:
        """Return these rows of a matrix whose only factor is `values`."""
        rows = self.pattern.select_rows(row_ids)
        offsets = np.repeat(self.pattern.indptr[row_ids] - rows.indptr[:-1], rows.row_sizes)
        return SparseMatrix(rows, np.asarray(self.values)[offsets + np.arange(len(offsets))])


class WeightedMatrix(SparseMatrix):
    """`matrix` with its entries multiplied by `weights`, which get a gradient.

    It can only be called. The methods of `CsrMatrix` do not see the weights.
    """

    def __init__(self, matrix: SparseMatrix, weights: Tensor) -> None:
        super().__init__(matrix.pattern)
        self.matrix, self.weights = matrix, weights

    def __call__(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return self.matrix(x, self.weights if weights is None else self.weights * weights)
