"""The sparsity pattern of a CSR matrix."""

from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..cache import Cache
from .cpu import structure
from .cpu.structure import CsrArrays, CsrView
from .tensors import upload_array


class Pattern(Cache):
    """Immutable CSR indices on the host. Backends cache their own layouts of it here.

    Args:
        arrays: int64 `indptr` and int32 `indices`.
        is_symmetric: whether the pattern is its own transpose.
        is_canonical: whether every row is ascending and has no duplicates.
    """

    # The leading arguments of a custom operator on a pattern. `pack_arguments` gives their values.
    SCHEMA = ("Tensor indptr", "Tensor indices", "SymInt column_count")

    def __init__(
        self,
        arrays: CsrArrays,
        column_count: int,
        is_symmetric: bool = False,
        is_canonical: bool = True,
    ) -> None:
        self.indptr, self.indices = arrays
        self.row_count, self.column_count = len(self.indptr) - 1, column_count
        self.is_symmetric, self.is_canonical = is_symmetric, is_canonical
        self._cache: dict[Any, Any] = {}
        if torch.compiler.is_dynamo_compiling():
            self._tensors = tuple(map(torch.from_numpy, arrays))
            return
        # A compiled backward pass saves these, which inference mode forbids.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            self._tensors = tuple(map(torch.from_numpy, arrays))
        # Lets a custom operator, which receives only tensors, reuse the cached layouts.
        vars(self._tensors[1])["pattern_state"] = is_symmetric, is_canonical, self._cache

    @classmethod
    def create_identity(cls, node_count: int) -> Self:
        arrays = np.arange(node_count + 1, dtype=np.int64), np.arange(node_count, dtype=np.int32)
        return cls(arrays, node_count, is_symmetric=True)

    @classmethod
    def create_selection(cls, column_ids: np.ndarray, column_count: int) -> Self:
        """Return the pattern whose row i has the single entry `column_ids[i]`."""
        indptr = np.arange(len(column_ids) + 1, dtype=np.int64)
        return cls((indptr, column_ids.astype(np.int32)), column_count)

    def pack_arguments(self) -> tuple[Any, ...]:
        return *self._tensors, self.column_count

    @classmethod
    def unpack_arguments(cls, indptr: Tensor, indices: Tensor, column_count: int) -> Self:
        is_symmetric, is_canonical, cache = getattr(indices, "pattern_state", (False, False, {}))
        arrays = indptr.numpy(force=True), indices.numpy(force=True)
        pattern = cls(arrays, column_count, is_symmetric, is_canonical)
        pattern._cache = cache
        return pattern

    def __getstate__(self) -> dict[str, Any]:
        """Users store these keys, inside pickles of `PoolingMatrix`."""
        return {
            "indptr": self.indptr,
            "indices": self.indices,
            "columns": self.column_count,
            "symmetric": self.is_symmetric,
            "canonical": self.is_canonical,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Out-of-band pickle buffers may be read-only, which torch does not support.
        indptr, indices = (
            np.require(state[key], requirements="W") for key in ("indptr", "indices")
        )
        flags = state["symmetric"], state.get("canonical", True)
        Pattern.__init__(self, (indptr, indices), state["columns"], *flags)

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.column_count

    @property
    def entry_count(self) -> int:
        return len(self.indices)

    @property
    def density(self) -> float:
        return self.entry_count / max(1, self.row_count * self.column_count)

    @property
    def view(self) -> CsrView:
        return self.indptr, self.indices, self.column_count

    @property
    def row_sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def transposed(self) -> Pattern:
        return self if self.is_symmetric else self.get_or_compute("transposed", self._transpose_csr)

    @property
    def transpose_permutation(self) -> np.ndarray:
        """For each entry of the transpose, its index in this pattern."""

        def compute_permutation() -> np.ndarray:
            permutation = np.empty(self.entry_count, np.int64)
            transposed = self._transpose_csr(permutation)
            if not self.is_symmetric:
                self._cache.setdefault("transposed", transposed)
            return permutation

        return self.get_or_compute("permutation", compute_permutation)

    @property
    def symmetrized(self) -> Pattern:
        """The union of a square pattern and its transpose."""
        if self.is_symmetric:
            return self
        return self.get_or_compute(
            "symmetrized",
            lambda: Pattern(structure.symmetrize_csr(self.view), self.row_count, is_symmetric=True),
        )

    def compute_entry_rows(self) -> np.ndarray:
        return np.repeat(np.arange(self.row_count, dtype=np.int32), self.row_sizes)

    def select_rows(self, row_ids: np.ndarray) -> Pattern:
        arrays = structure.select_rows(self.view, row_ids)
        return Pattern(arrays, self.column_count, is_canonical=self.is_canonical)

    def sample_rows(
        self, row_ids: np.ndarray, sample_size: int, generator: torch.Generator | None = None
    ) -> tuple[Pattern, np.ndarray]:
        """Return `structure.sample_rows`, seeded from `generator` or from torch's default one."""
        seed = int(torch.randint(2**62, (), device="cpu", generator=generator))
        arrays, weights = structure.sample_rows(self.view, row_ids, sample_size, seed)
        return Pattern(arrays, self.column_count), weights

    def compact_columns(self) -> tuple[Pattern, np.ndarray]:
        """Return the pattern without its empty columns, and the ids of the remaining ones."""
        indices, column_ids = structure.compact_columns(self.view)
        return Pattern((self.indptr, indices), len(column_ids)), column_ids

    def locate_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the index of each (row, column) among the entries. All of them must exist."""
        return structure.locate_entries(self.view, rows, columns)

    def get_indptr(self, device: torch.device) -> Tensor:
        return self.get_or_compute(("indptr", device), lambda: upload_array(self.indptr, device))

    def get_indices(self, device: torch.device) -> Tensor:
        return self.get_or_compute(("indices", device), lambda: upload_array(self.indices, device))

    def get_entry_rows(self, device: torch.device) -> Tensor:
        return self.get_or_compute(
            ("entry_rows", device), lambda: upload_array(self.compute_entry_rows(), device)
        )

    def get_coordinates(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return each entry's row and column as int64."""
        return self.get_or_compute(
            ("coordinates", device),
            lambda: (self.get_entry_rows(device).long(), self.get_indices(device).long()),
        )

    def get_transpose_permutation(self, device: torch.device) -> Tensor:
        return self.get_or_compute(
            ("permutation", device), lambda: upload_array(self.transpose_permutation, device)
        )

    def _transpose_csr(self, permutation: np.ndarray | None = None) -> Pattern:
        arrays = structure.transpose_csr(self.view, permutation)
        return Pattern(arrays, self.row_count, is_canonical=self.is_canonical)
