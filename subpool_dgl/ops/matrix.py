"""A constant CSR matrix with factored values."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..cache import Cache
from .pattern import Pattern
from .tensors import NUMPY_DTYPES, upload_array


class CsrMatrix(Cache):
    """The matrix whose entry (i, j) is `row_scales[i] * values[i, j] * column_scales[j]`.

    The factors are host arrays. One that is None is 1, so unweighted pooling reads no value array.
    """

    SCHEMA = (*Pattern.SCHEMA, "Tensor? values", "Tensor? row_scales", "Tensor? column_scales")

    def __init__(
        self,
        pattern: Pattern,
        values: np.ndarray | None = None,
        row_scales: np.ndarray | None = None,
        column_scales: np.ndarray | None = None,
    ) -> None:
        self.pattern, self.values = pattern, values
        self.row_scales, self.column_scales = row_scales, column_scales

    def pack_arguments(self) -> tuple[Any, ...]:
        factors = [None if factor is None else torch.from_numpy(factor) for factor in self.factors]
        return *self.pattern.pack_arguments(), *factors

    @classmethod
    def unpack_arguments(
        cls, indptr: Tensor, indices: Tensor, column_count: int, *factors: Tensor | None
    ) -> Self:
        arrays = (None if factor is None else factor.numpy(force=True) for factor in factors)
        return cls(Pattern.unpack_arguments(indptr, indices, column_count), *arrays)

    @property
    def factors(self) -> tuple[np.ndarray | None, ...]:
        return self.values, self.row_scales, self.column_scales

    @property
    def is_binary(self) -> bool:
        return all(factor is None for factor in self.factors)

    @property
    def transposed(self) -> Self:
        def transpose_matrix() -> Any:
            pattern = self.pattern
            values = None if self.values is None else self.values[pattern.transpose_permutation]
            return type(self)(pattern.transposed, values, self.column_scales, self.row_scales)

        return self.get_or_compute("transposed", transpose_matrix)

    def compute_values(self, dtype: Any = np.float64) -> np.ndarray:
        """Return a new array with the product of the three factors for each entry."""
        values, row_scales, column_scales = self._cast_factors(dtype)
        values = np.ones(self.pattern.entry_count, dtype) if values is None else values
        if row_scales is not None:
            values *= np.repeat(row_scales, self.pattern.row_sizes)
        if column_scales is not None:
            values *= column_scales[self.pattern.indices]
        return values

    def get_values(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Return `compute_values` as a cached tensor."""
        return self.get_or_compute(
            ("values", device, dtype),
            lambda: upload_array(self.compute_values(NUMPY_DTYPES[dtype]), device),
        )

    def get_factors(self, device: torch.device, dtype: torch.dtype) -> list[Tensor | None]:
        """Return `factors` as cached tensors."""
        return self.get_or_compute(
            ("factors", device, dtype),
            lambda: [
                None if factor is None else upload_array(factor, device)
                for factor in self._cast_factors(NUMPY_DTYPES[dtype])
            ],
        )

    def _cast_factors(self, dtype: Any) -> list[np.ndarray | None]:
        return [None if factor is None else factor.astype(dtype) for factor in self.factors]
