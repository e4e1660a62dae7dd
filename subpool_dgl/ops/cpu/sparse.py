"""The sparse operators on the C++ kernels."""

import numpy as np
import torch
from torch import Tensor

from ..interface import BoundKernel
from ..matrix import CsrMatrix
from ..pattern import Pattern
from ..reference import sparse as reference
from ..tensors import upcast_to_float32
from .extension import allocate_tensor, bind_kernel, call_kernel, kernels, to_array
from .structure import CsrView, build_bitmap

# The densities from which the bitmap and the sliced layout multiply faster than CSR.
MIN_BITMAP_DENSITY, MIN_SLICED_DENSITY = 1 / 5, 1 / 50
# Smaller matrices do not amortize building those layouts.
MIN_DIMENSION, MIN_SLICED_ENTRIES = 256, 2**15


def prepare_spmm(matrix: CsrMatrix, device: torch.device) -> None:
    _get_factor_arrays(matrix, torch.float32)


def compute_spmm(matrix: CsrMatrix, x: Tensor, weights: Tensor | None, transpose: bool) -> Tensor:
    pattern, features = matrix.pattern, upcast_to_float32(x)
    out = allocate_tensor((pattern.shape[transpose], x.shape[1]), features)
    if weights is None:
        bind_spmm(matrix.transposed if transpose else matrix, features, out)()
    elif weights.shape[1] > 1:
        weights = weights if matrix.is_binary else weights * _get_value_column(matrix, weights)
        call_kernel(
            kernels.multihead_spmm, _get_incidence(pattern, transpose), features, weights, out
        )
    else:
        values, *scales = matrix.get_factors(x.device, features.dtype)
        weights = weights[:, 0] if values is None else weights[:, 0] * values
        if transpose:
            weights = weights[pattern.get_transpose_permutation(x.device)]
            pattern, scales = pattern.transposed, scales[::-1]
        call_kernel(kernels.spmm, pattern.view, weights, *scales, features, out)
    return out if x is features else out.to(x.dtype)


def bind_spmm(matrix: CsrMatrix, x: Tensor, out: Tensor) -> BoundKernel:
    values, *scales = _get_factor_arrays(matrix, x.dtype)
    if values is None and matrix.pattern.row_count >= MIN_DIMENSION:
        if (bitmap := _get_bitmap(matrix.pattern)) is not None:
            return bind_kernel(kernels.bitmap_spmm, bitmap, *scales, x, out)
        if slices := _get_slices(matrix.pattern):
            return bind_kernel(kernels.sliced_spmm, slices, *scales, x, out)
    return bind_kernel(kernels.spmm, matrix.pattern.view, values, *scales, x, out)


def compute_sddmm(matrix: CsrMatrix, left: Tensor, right: Tensor, head_count: int) -> Tensor:
    if head_count == 1 and matrix.pattern.is_canonical:
        return reference.compute_sddmm(matrix, left, right, head_count)
    left, right = upcast_to_float32(left), upcast_to_float32(right)
    dots = allocate_tensor((matrix.pattern.entry_count, head_count), left)
    call_kernel(kernels.multihead_sddmm, _get_incidence(matrix.pattern), left, right, dots)
    return dots if matrix.is_binary else dots.mul_(_get_value_column(matrix, dots))


def compute_segment_max(pattern: Pattern, x: Tensor) -> tuple[Tensor, Tensor]:
    features, shape = upcast_to_float32(x), (pattern.row_count, x.shape[1])
    out, argmax = allocate_tensor(shape, features), allocate_tensor(shape, x, torch.int32)
    if slices := _get_slices(pattern):
        call_kernel(kernels.sliced_segment_max, pattern.view, slices, features, out, argmax)
    else:
        call_kernel(kernels.segment_max, pattern.view, features, out, argmax)
    return out if x is features else out.to(x.dtype), argmax


def compute_segment_max_backward(pattern: Pattern, argmax: Tensor, grad: Tensor) -> Tensor:
    terms = upcast_to_float32(grad)
    grad_x = allocate_tensor((pattern.column_count, grad.shape[1]), terms)
    call_kernel(kernels.segment_max_backward, argmax, terms, grad_x)
    return grad_x if grad is terms else grad_x.to(grad.dtype)


def compute_attention(
    pattern: Pattern,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    slope: float,
    needs_jacobian: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    out = allocate_tensor((pattern.row_count, x.shape[1]), x)
    jacobian = allocate_tensor(out.shape, x) if needs_jacobian else x.new_empty(0, x.shape[1])
    maxima, sums = (allocate_tensor(dst_scores.shape, x) for _ in range(2))
    outputs = out, jacobian if needs_jacobian else None, maxima, sums
    call_kernel(kernels.attention, pattern.view, slope, x, dst_scores, src_scores, *outputs)
    return out, jacobian, sums.log_().add_(maxima)


def compute_attention_backward(
    pattern: Pattern,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    out: Tensor,
    jacobian: Tensor,
    log_sums: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = x, dst_scores, src_scores
    grad_x, grad_dst, grad_src = (allocate_tensor(tensor.shape, x) for tensor in inputs)
    arguments = *inputs, out, jacobian, log_sums, grad, grad_x, grad_dst, grad_src
    call_kernel(kernels.attention_backward, pattern.transposed.view, slope, *arguments)
    return grad_x, grad_dst, grad_src


def compute_gatv2_scores(
    pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float
) -> Tensor:
    scores = allocate_tensor((pattern.entry_count, len(heads)), dst)
    call_kernel(kernels.gatv2_scores, _get_incidence(pattern), dst, src, slope, heads, scores)
    return scores


def compute_gatv2_scores_backward(
    pattern: Pattern, dst: Tensor, src: Tensor, grad: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    dst_sums, src_sums = allocate_tensor(dst.shape, dst), allocate_tensor(src.shape, src)
    call_kernel(
        kernels.gatv2_scores_backward, _get_incidence(pattern), dst, src, slope, grad, dst_sums
    )
    call_kernel(
        kernels.gatv2_scores_backward,
        _get_incidence(pattern, True),
        src,
        dst,
        slope,
        grad,
        src_sums,
    )
    return dst_sums, src_sums


def compute_edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    attention = allocate_tensor(scores.shape, scores)
    call_kernel(kernels.edge_softmax, _get_incidence(pattern)[0], scores, attention)
    return attention


def compute_edge_softmax_backward(pattern: Pattern, attention: Tensor, grad: Tensor) -> Tensor:
    out = allocate_tensor(grad.shape, grad)
    call_kernel(kernels.edge_softmax_backward, _get_incidence(pattern)[0], attention, grad, out)
    return out


def _get_factor_arrays(matrix: CsrMatrix, dtype: torch.dtype) -> list[np.ndarray | None]:
    return matrix.get_or_compute(
        ("arrays", dtype),
        lambda: list(map(to_array, matrix.get_factors(torch.device("cpu"), dtype))),
    )


def _get_value_column(matrix: CsrMatrix, like: Tensor) -> Tensor:
    return matrix.get_values(like.device, like.dtype)[:, None]


def _get_bitmap(pattern: Pattern) -> np.ndarray | None:
    is_dense = pattern.density > MIN_BITMAP_DENSITY and min(pattern.shape) >= MIN_DIMENSION
    if not (is_dense and pattern.is_canonical):
        return None
    return pattern.get_or_compute("bitmap", lambda: build_bitmap(pattern.view))


def _get_slices(pattern: Pattern) -> CsrView | None:
    """Return the layout of csrc/slices.h, if the rows are dense enough for it to be faster."""
    is_large = pattern.entry_count >= MIN_SLICED_ENTRIES and pattern.row_count >= MIN_DIMENSION
    if not (is_large and pattern.density >= MIN_SLICED_DENSITY and pattern.is_canonical):
        return None
    indptr, indices = pattern.get_or_compute(
        "slices", lambda: call_kernel(kernels.build_slices, pattern.view)
    )
    return indptr, indices, pattern.column_count


def _get_incidence(pattern: Pattern, transpose: bool = False) -> tuple[CsrView, np.ndarray]:
    """Return the CSR of each row's entry indices, and those entries' columns."""

    def build_incidence() -> tuple[CsrView, np.ndarray]:
        entry_count = pattern.entry_count
        entries = pattern.transpose_permutation if transpose else np.arange(entry_count)
        oriented = pattern.transposed if transpose else pattern
        return (oriented.indptr, entries.astype(np.int32), entry_count), oriented.indices

    return pattern.get_or_compute(("incidence", transpose), build_incidence)
