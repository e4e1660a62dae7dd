"""Inputs for every sparse operator, and its definition on a dense matrix or by rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import leaky_relu

from subpool_dgl import ops

SLOPE = 0.2


def create_pattern(row_sizes, column_count, has_duplicates=False, hub_column=True):
    """Return random rows of these sizes. With `hub_column`, most contain column 0."""
    random = np.random.default_rng(0)
    weights = np.ones(column_count)
    weights[0] = column_count if hub_column else 1
    rows = [
        random.choice(column_count, size, has_duplicates, weights / weights.sum())
        for size in row_sizes
    ]
    indices = np.concatenate([[], *(row if has_duplicates else np.sort(row) for row in rows)])
    arrays = np.cumsum([0, *row_sizes], dtype=np.int64), indices.astype(np.int32)
    return ops.Pattern(arrays, column_count, is_canonical=not has_duplicates)


PATTERNS = {
    # Row 3 and column 0 are hubs that the Triton kernels split.
    "hubs": lambda min_size: create_pattern([min_size, 1, 2, 75, *[3, min_size, 2] * 15], 80),
    "long rows": lambda min_size: create_pattern([45, 21, min_size, 30, 17], 50),
    "duplicates": lambda min_size: create_pattern([9, min_size, 40, 2, 5], 7, has_duplicates=True),
    "no rows": lambda min_size: create_pattern([], 3),
}


def create_matrix(pattern):
    random = np.random.default_rng(1)
    sizes = pattern.entry_count, *pattern.shape
    return ops.CsrMatrix(pattern, *(random.uniform(0.5, 1.5, size) for size in sizes))


def get_coordinates(pattern):
    return torch.from_numpy(pattern.compute_entry_rows()).long(), torch.tensor(
        pattern.indices
    ).long()


def split_rows(pattern, values):
    return values.split(pattern.row_sizes.tolist()) if pattern.row_count else [values]


def define_spmm(pattern, x, weights=None, transpose=False, factors=None):
    head_count = 1 if weights is None else weights.shape[1]
    values = x.new_ones(pattern.entry_count, 1) if weights is None else weights
    values = values if factors is None else values * factors
    dense = x.new_zeros(*pattern.shape, head_count)
    dense = dense.index_put(get_coordinates(pattern), values, accumulate=True)
    formula = "ijh,ihd->jhd" if transpose else "ijh,jhd->ihd"
    return torch.einsum(formula, dense, x.unflatten(1, (head_count, -1))).flatten(1)


def define_factors(pattern):
    rows, columns = get_coordinates(pattern)
    values, row_scales, column_scales = map(torch.from_numpy, create_matrix(pattern).factors)
    return (values * row_scales[rows] * column_scales[columns])[:, None]


def define_sddmm(pattern, left, right):
    rows, columns = get_coordinates(pattern)
    return define_factors(pattern) * (left[rows] * right[columns]).unflatten(1, (2, -1)).sum(2)


def define_max(pattern, x):
    rows = split_rows(pattern, x[get_coordinates(pattern)[1]])
    return torch.stack([row.max(0).values for row in rows]) if pattern.row_count else x[:0]


def define_softmax(pattern, scores):
    return torch.cat([row.softmax(0) for row in split_rows(pattern, scores)])


def define_attention(pattern, x, dst_scores, src_scores):
    rows, columns = get_coordinates(pattern)
    logits = leaky_relu(dst_scores[rows] + src_scores[columns], SLOPE)
    return define_spmm(pattern, x, define_softmax(pattern, logits))


def define_gatv2_scores(pattern, dst, src, heads):
    rows, columns = get_coordinates(pattern)
    return (leaky_relu(dst[rows] + src[columns], SLOPE).unflatten(1, heads.shape) * heads).sum(2)


@dataclass(frozen=True)
class Case:
    """`shapes` names each input's dimensions: Rows, Columns, Entries, Heads (2), the head Width
    and the Total width."""

    shapes: str
    run: Callable
    define: Callable
    min_row_size: int = 0

    def create_inputs(self, pattern, head_width, dtype=torch.float64):
        sizes = dict(zip("RCE", (*pattern.shape, pattern.entry_count), strict=True))
        sizes |= {"1": 1, "H": 2, "W": head_width, "T": 2 * head_width}
        generator = torch.Generator().manual_seed(2)
        shapes = ([sizes[letter] for letter in shape] for shape in self.shapes.split())
        return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


CASES = {
    "spmm": Case("CW", lambda pattern, x: ops.spmm(ops.CsrMatrix(pattern), x), define_spmm),
    "scaled spmm": Case(
        "CW E1",
        lambda pattern, x, weights: ops.spmm(create_matrix(pattern), x, weights[:, 0]),
        lambda pattern, x, weights: define_spmm(
            pattern, x, weights, False, define_factors(pattern)
        ),
    ),
    "transposed spmm by head": Case(
        "RT EH",
        lambda pattern, x, weights: ops.spmm(create_matrix(pattern), x, weights, transpose=True),
        lambda pattern, x, weights: define_spmm(pattern, x, weights, True, define_factors(pattern)),
    ),
    "sddmm": Case(
        "RT CT", lambda pattern, *sides: ops.sddmm(create_matrix(pattern), *sides, 2), define_sddmm
    ),
    "segment_max": Case("CW", ops.segment_max, define_max, min_row_size=1),
    "attention": Case("CT RH CH", lambda *inputs: ops.attention(*inputs, SLOPE), define_attention),
    "gatv2_scores": Case(
        "RT CT HW", lambda *inputs: ops.gatv2_scores(*inputs, SLOPE), define_gatv2_scores
    ),
    "edge_softmax": Case("EH", ops.edge_softmax, define_softmax),
}


def compute_with_gradients(function, inputs, device="cpu"):
    """Return the output and the gradient of each input, as float64 on the CPU."""
    inputs = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    output = function(*inputs)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(3))
    # Every dtype represents these values exactly.
    gradients = torch.autograd.grad(output, inputs, upstream.mul(16).round().div(16).to(output))
    return [tensor.detach().cpu().double() for tensor in (output, *gradients)]


def assert_all_close(actual, expected, tolerance):
    """The error is relative to each tensor's largest element."""
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        scale = expected_tensor.abs().max().item() if expected_tensor.numel() else 1
        torch.testing.assert_close(actual_tensor, expected_tensor, rtol=0, atol=tolerance * scale)
