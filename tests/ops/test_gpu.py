"""What only a GPU can show: reproducible bits, large graphs, and offsets past 2^31."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl import ops
from tests.graphs import random_graph
from tests.ops.cases import CASES, assert_all_close, compute_with_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_large_memory = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory < 70e9,
    reason="needs 70 GB of GPU memory",
)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("node_count", [5000, 60_000])
def test_large_graphs_match_the_cpu_and_repeat_exactly(name, node_count):
    graph = random_graph(node_count, 6 * node_count, skew=3)
    pattern = sp.RandomWalk(3, 400_000 // node_count + 10, seed=0)(graph).pattern
    case = CASES[name]
    inputs, run = case.create_inputs(pattern, 16, torch.float32), partial(case.run, pattern)
    first, second = (compute_with_gradients(run, inputs, "cuda") for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_all_close(first, compute_with_gradients(run, [x.double() for x in inputs]), 2e-5)


def test_bitmap_sums_of_positive_values_do_not_drift():
    """Tensor cores truncate, and so their error grows with the length of a sum."""
    matrix = sp.KHop(2)(random_graph(20_000, 1_000_000, skew=2))
    x = torch.rand(20_000, 64) + 1
    actual = sp.SubgraphPool("mean")(matrix, x.cuda())
    assert ("bitmap", actual.device) in matrix.pattern._cache
    assert_close(
        actual.cpu().double(), sp.SubgraphPool("mean")(matrix, x.double()), rtol=2e-5, atol=0
    )


@needs_large_memory
def test_embeddings_past_int32_offsets():
    """The last rows of `x` start past element 2^31."""
    node_count, width = 2**24 + 2**10, 128
    ids = np.array([0, node_count - 2, node_count - 1], np.int32)
    pattern = ops.Pattern((np.array([0, 1, 3]), ids), node_count)
    x = torch.zeros(node_count, width, device="cuda")
    x[ids.tolist()] = rows = torch.randn(3, width, device="cuda")
    scores = torch.zeros(node_count, 1, device="cuda")
    x.requires_grad_()
    for run, reduce_rows in (
        (partial(ops.spmm, ops.CsrMatrix(pattern)), torch.sum),
        (partial(ops.segment_max, pattern), torch.amax),
        (lambda x: ops.attention(pattern, x, scores[:2], scores, 0.2), torch.mean),
    ):
        actual, small = run(x), rows.clone().requires_grad_()
        expected = torch.stack([small[0], reduce_rows(small[1:], 0)])
        assert_close(actual, expected)
        grad = torch.autograd.grad(actual.sum(), x)[0][ids.tolist()]
        assert_close(grad, torch.autograd.grad(expected.sum(), small)[0])
    del x, actual
    torch.cuda.empty_cache()


@needs_large_memory
def test_entries_past_int32_offsets():
    """The last rows of the pattern start past entry 2^31."""
    row_count, row_size = 2**21 + 8, 2**10
    indices = np.zeros(row_count * row_size, np.int32)
    indices[-row_size:] = np.arange(row_size)
    arrays = np.arange(row_count + 1) * row_size, indices
    pattern = ops.Pattern(arrays, row_size, is_canonical=False)
    x = torch.rand(row_size, 4, device="cuda")
    assert_close(ops.spmm(ops.CsrMatrix(pattern), x)[-1], x.sum(0))
    assert_close(ops.segment_max(pattern, x)[-1], x.amax(0))
    left = torch.ones(row_count, 4, device="cuda")
    assert_close(ops.sddmm(ops.CsrMatrix(pattern), left, x, 1)[-row_size:, 0], x.sum(1))
    del pattern
    torch.cuda.empty_cache()
