"""Input features, which do not change in training, and the cheapest way to multiply them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ..cache import Cache
from ..devices import is_asynchronous
from ..ops import Pattern, equals_sparse, find_nonzeros, matmul
from ..sparse.product import SparseMatrix
from .trace import Trace

# The sparse product is faster from about this width on, and up to this density.
MIN_SPARSE_WIDTH, MAX_SPARSE_DENSITY = 64, 0.1
# Without `constant`, every call scans its input for zeros, which pays only above these sizes.
MAX_UNSCANNED_WIDTH, MIN_SCANNED_SIZE = 256, 2**16
_SPARSE_DTYPES = (torch.float32, torch.float64)

# By input tensor: its version and sparse form when `constant` saw it, and its last scan's result.
_declared_constants, _scan_results = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()


class Constants(Cache):
    """A feature matrix that is multiplied as CSR if it is mostly zeros, else propagated once."""

    def __init__(self, values: Tensor, device: torch.device) -> None:
        self.values, self.device = values, device
        self.sparse = _convert_to_sparse(values)
        self._shared_cache = Cache()  # unlike `_cache`, copies of this object share it

    @property
    def dense(self) -> Tensor:
        return self._shared_cache.get_or_compute("dense", lambda: self.values.to(self.device))

    def is_finite(self) -> bool:
        sparse = self.sparse
        values = self.values if sparse is None else torch.from_numpy(sparse.compute_values())
        return not values.numel() or all(bound.isfinite() for bound in torch.aminmax(values))


# A callable, such as a `SparseMatrix`, returns its product with a weight.
type Features = Tensor | Constants | Trace | Callable[[Tensor], Tensor]


def constant(x: Tensor) -> Tensor:
    """Declare that `x` changes only through torch's operators, and not through `.data` or NumPy.

    Accelerated layers then need not scan it for zeros in every call. Returns `x`.
    """
    if x.ndim == 2 and x.dtype in _SPARSE_DTYPES and not x.is_inference():
        _declared_constants[x] = _get_version(x), _convert_to_sparse(x.detach())
    return x


def select_layout(x: Tensor) -> Tensor | SparseMatrix:
    """Return `x` in the layout that multiplies fastest."""
    if x.requires_grad or x.dtype not in _SPARSE_DTYPES:
        return x
    version, sparse = _declared_constants.get(x, (None, None))
    if version is None or version != _get_version(x):
        is_large = x.shape[1] > MAX_UNSCANNED_WIDTH and x.numel() >= MIN_SCANNED_SIZE
        # The result of a scan on a GPU would block the host.
        sparse = _scan_for_zeros(x) if is_large and not is_asynchronous(x.device) else None
    return sparse or x


def apply_feature_dropout(x: Tensor | SparseMatrix, dropout: nn.Dropout) -> Features:
    """Return `dropout(x)`. For sparse features, only the non-zero entries are drawn."""
    if isinstance(x, Tensor):
        return dropout(x)
    if not (dropout.training and dropout.p):
        return x
    return SparseMatrix(x.pattern, dropout(torch.from_numpy(x.values)).numpy())


def transform_features(x: Features, weight: Tensor, *matrices: SparseMatrix | None) -> Any:
    """Return `x @ weight` propagated by each of `matrices`, computed in the cheapest order.

    For a `Trace`, return the trace with those steps.
    """
    propagations = tuple(filter(None, matrices))
    if not isinstance(x, Trace):
        return _apply_steps(*_order_steps(x, weight, propagations))
    start, steps = _order_steps(x if x.steps else x.start, weight, propagations)
    return start.append_steps(*steps) if start is x else Trace(start, steps)


def _order_steps(
    x: Features, weight: Tensor, matrices: tuple[SparseMatrix, ...]
) -> tuple[Any, tuple]:
    """Return the operand to start from, and the steps to apply to it."""
    if isinstance(x, Tensor | Trace):
        # Propagating an input that needs no gradient saves the backward pass's product.
        (row_count, width), needs_grad = x.shape, isinstance(x, Trace) or x.requires_grad
        is_narrower = width + needs_grad <= weight.shape[1]
        if matrices and (is_narrower or matrices[-1].pattern.row_count < row_count):
            return x, (*matrices, weight)
        return x, (weight, *matrices)
    if not isinstance(x, Constants):
        return weight, (x, *matrices)
    if x.sparse is not None:
        return weight, (x.sparse, *matrices)
    return x.get_or_compute(matrices, lambda: _apply_steps(x.dense, matrices)), (weight,)


def _apply_steps(x: Tensor, steps: tuple) -> Tensor:
    for step in steps:
        x = matmul(x, step) if isinstance(step, Tensor) else step(x)
    return x


def _get_version(x: Tensor) -> tuple:
    return x._version, x.data_ptr(), x.shape, x.stride()


def _scan_for_zeros(x: Tensor) -> SparseMatrix | None:
    """Verifying the last call's result is faster than a conversion, and keeps its transpose."""
    sparse = _scan_results.get(x)
    has_same_layout = (
        sparse and sparse.values.itemsize == x.itemsize and sparse.pattern.shape == x.shape
    )
    if not (has_same_layout and equals_sparse(x, sparse.pattern.view, sparse.values)):
        sparse = _scan_results[x] = _convert_to_sparse(x)
    return sparse


def _convert_to_sparse(x: Tensor) -> SparseMatrix | None:
    """Return None if `x` is too narrow or too dense."""
    if x.shape[1] < MIN_SPARSE_WIDTH:
        return None
    x = x.cpu()
    try:
        pattern = Pattern(find_nonzeros(x, int(MAX_SPARSE_DENSITY * x.numel())), x.shape[1])
    except OverflowError:
        return None
    return SparseMatrix(pattern, x.numpy()[pattern.compute_entry_rows(), pattern.indices])
