"""The sparse operators in plain torch. They gather a bounded number of entries at a time."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from ..matrix import CsrMatrix
from ..pattern import Pattern
from ..tensors import upcast_to_float32

# The most elements that one gather may produce.
MAX_GATHER_SIZE = 2**26


def prepare_spmm(matrix: CsrMatrix, device: torch.device) -> None:
    matrix.get_values(device, torch.float32)
    matrix.pattern.get_indices(device)


def compute_spmm(matrix: CsrMatrix, x: Tensor, weights: Tensor | None, transpose: bool) -> Tensor:
    features = upcast_to_float32(x)
    if weights is None and matrix.pattern.is_canonical:
        matrix = matrix.transposed if transpose else matrix
        with torch.autocast(x.device.type, enabled=False):
            return (_to_torch_csr(matrix, features) @ features).contiguous().to(x.dtype)
    values = matrix.get_values(x.device, features.dtype)[:, None]
    values = values if weights is None else values * weights
    return _sum_messages(matrix.pattern, features, values, transpose).to(x.dtype)


def compute_sddmm(matrix: CsrMatrix, left: Tensor, right: Tensor, head_count: int) -> Tensor:
    left, right = upcast_to_float32(left), upcast_to_float32(right)
    values = matrix.get_values(left.device, left.dtype)[:, None]
    if head_count == 1 and matrix.pattern.is_canonical:
        csr = _to_torch_csr(matrix, left)
        dots = torch.sparse.sampled_addmm(csr, left.contiguous(), right.T, beta=0)
        return values * dots.values()[:, None]
    chunks = [
        _split_heads(left[rows] * right[columns], head_count).sum(2)
        for _, rows, columns in _iterate_entries(matrix.pattern, left)
    ]
    return values * torch.cat(chunks)


def compute_segment_max(pattern: Pattern, x: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = pattern.get_entry_rows(x.device), pattern.get_indices(x.device)
    entries = torch.arange(pattern.entry_count, device=x.device)[:, None]
    chunks = []
    for features in x.split(max(1, MAX_GATHER_SIZE // max(1, pattern.entry_count)), dim=1):
        values = features[columns]
        is_maximum = (values == _reduce_rows(pattern, values, "amax")[rows]) | values.isnan()
        candidates = torch.where(is_maximum, entries, pattern.entry_count)
        chunks.append(columns[_reduce_rows(pattern, candidates, "amin")])
    argmax = torch.cat(chunks, dim=1)
    return x.gather(0, argmax.long()), argmax


def compute_segment_max_backward(pattern: Pattern, argmax: Tensor, grad: Tensor) -> Tensor:
    terms = upcast_to_float32(grad)
    sums = terms.new_zeros(pattern.column_count, grad.shape[1])
    return sums.scatter_add_(0, argmax.long(), terms).to(grad.dtype)


def compute_attention(
    pattern: Pattern,
    x: Tensor,
    dst_scores: Tensor,
    src_scores: Tensor,
    slope: float,
    needs_jacobian: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    logits, derivatives = _compute_logits(pattern, dst_scores, src_scores, slope)
    weights, log_sums = _compute_softmax(pattern, logits)
    out = _sum_messages(pattern, x, weights)
    if not needs_jacobian:
        return out, x.new_empty(0, x.shape[1]), log_sums
    return out, _sum_messages(pattern, x, _center_rows(pattern, weights, derivatives)), log_sums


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
    """The chain rule through each step, which is independent of the saved outputs."""
    logits, derivatives = _compute_logits(pattern, dst_scores, src_scores, slope)
    weights = compute_edge_softmax(pattern, logits)
    chunks = [
        _split_heads(grad[rows] * x[columns], weights.shape[1]).sum(2)
        for _, rows, columns in _iterate_entries(pattern, x)
    ]
    grad_scores = _center_rows(pattern, weights, torch.cat(chunks)) * derivatives
    grad_src = src_scores.new_zeros(src_scores.shape)
    grad_src.index_add_(0, pattern.get_indices(x.device), grad_scores)
    grad_x = _sum_messages(pattern, grad, weights, transpose=True)
    return grad_x, _reduce_rows(pattern, grad_scores, "sum"), grad_src


def compute_gatv2_scores(
    pattern: Pattern, dst: Tensor, src: Tensor, heads: Tensor, slope: float
) -> Tensor:
    chunks = [
        (_split_heads(leaky_relu(dst[rows] + src[columns], slope), len(heads)) * heads).sum(2)
        for _, rows, columns in _iterate_entries(pattern, dst)
    ]
    return torch.cat(chunks)


def compute_gatv2_scores_backward(
    pattern: Pattern, dst: Tensor, src: Tensor, grad: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    dst_sums, src_sums = dst.new_zeros(dst.shape), src.new_zeros(src.shape)
    for entries, rows, columns in _iterate_entries(pattern, dst):
        is_positive = _split_heads(dst[rows] + src[columns], grad.shape[1]) > 0
        terms = grad[entries, :, None]
        terms = torch.where(is_positive, terms, terms * slope).flatten(1)
        dst_sums.index_add_(0, rows, terms)
        src_sums.index_add_(0, columns, terms)
    return dst_sums, src_sums


def compute_edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    return _compute_softmax(pattern, scores)[0]


def compute_edge_softmax_backward(pattern: Pattern, attention: Tensor, grad: Tensor) -> Tensor:
    return _center_rows(pattern, attention, grad)


def _compute_logits(
    pattern: Pattern, dst_scores: Tensor, src_scores: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """Return each entry's logit, and the leaky ReLU's derivative there."""
    device = dst_scores.device
    scores = dst_scores[pattern.get_entry_rows(device)] + src_scores[pattern.get_indices(device)]
    return leaky_relu(scores, slope), torch.ones_like(scores).masked_fill_(scores <= 0, slope)


def _compute_softmax(pattern: Pattern, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the softmax over each row's entries, and each row's log-sum-exp."""
    rows, maxima = pattern.get_entry_rows(logits.device), _reduce_rows(pattern, logits, "amax")
    exponentials = (logits - maxima[rows]).exp()
    sums = _reduce_rows(pattern, exponentials, "sum")
    return exponentials / sums[rows], maxima + sums.log()


def _center_rows(pattern: Pattern, weights: Tensor, values: Tensor) -> Tensor:
    """Return `weights` times the deviation of `values` from their row's weighted mean."""
    means = _reduce_rows(pattern, weights * values, "sum")
    return weights * (values - means[pattern.get_entry_rows(values.device)])


def _reduce_rows(pattern: Pattern, values: Tensor, reduction: str) -> Tensor:
    rows = pattern.get_entry_rows(values.device).long()[:, None].expand_as(values)
    out = values.new_zeros(pattern.row_count, values.shape[1])
    return out.scatter_reduce_(0, rows, values, reduction, include_self=False)


def _sum_messages(pattern: Pattern, x: Tensor, weights: Tensor, transpose: bool = False) -> Tensor:
    out = x.new_zeros(pattern.shape[transpose], x.shape[1])
    for entries, rows, columns in _iterate_entries(pattern, x):
        dst, src = (columns, rows) if transpose else (rows, columns)
        messages = _split_heads(x[src], weights.shape[1]) * weights[entries, :, None]
        out.index_add_(0, dst, messages.flatten(1))
    return out


def _iterate_entries(pattern: Pattern, x: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield at least one slice of the entries, with its rows and columns."""
    rows, columns = pattern.get_entry_rows(x.device), pattern.get_indices(x.device)
    step = max(1, MAX_GATHER_SIZE // max(1, x.shape[1]))
    for start in range(0, max(1, pattern.entry_count), step):
        entries = slice(start, start + step)
        yield entries, rows[entries], columns[entries]


def _split_heads(x: Tensor, head_count: int) -> Tensor:
    return x.unflatten(1, (head_count, x.shape[1] // head_count))


def _to_torch_csr(matrix: CsrMatrix, like: Tensor) -> Tensor:
    pattern, device = matrix.pattern, like.device

    def match_index_dtypes() -> tuple[Tensor, Tensor]:
        indptr, indices = pattern.get_indptr(device), pattern.get_indices(device)
        return (indptr.int(), indices) if len(indices) < 2**31 else (indptr, indices.long())

    arrays = pattern.get_or_compute(("torch_csr", device), match_index_dtypes)
    values = matrix.get_values(device, like.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(
            *arrays, values, pattern.shape, device=device, check_invariants=False
        )
