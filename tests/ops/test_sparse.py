"""The sparse operators on every backend, with their gradients."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from subpool_dgl import InputError, ops
from subpool_dgl.ops import dispatch
from subpool_dgl.ops.cuda import bitmap
from subpool_dgl.ops.reference import sparse as reference
from tests.ops.cases import (
    CASES,
    PATTERNS,
    assert_all_close,
    compute_with_gradients,
    create_pattern,
    define_spmm,
)

TOLERANCES = {torch.float64: 1e-12, torch.float32: 3e-6, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def assert_matches_reference(name, pattern_name, width, dtype, device, monkeypatch):
    case = CASES[name]
    pattern = PATTERNS[pattern_name](case.min_row_size)
    inputs, run = case.create_inputs(pattern, width, dtype), partial(case.run, pattern)
    actual = compute_with_gradients(run, inputs, device)
    monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", "reference")
    expected = compute_with_gradients(run, [tensor.double() for tensor in inputs])
    assert_all_close(actual, expected, TOLERANCES[dtype])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("pattern_name", PATTERNS)
@pytest.mark.parametrize("gather_size", [50, 2**26])
def test_reference_matches_definition(name, pattern_name, gather_size, monkeypatch):
    monkeypatch.setattr(dispatch, "REQUESTED_BACKEND", "reference")
    monkeypatch.setattr(reference, "MAX_GATHER_SIZE", gather_size)
    case = CASES[name]
    pattern = PATTERNS[pattern_name](case.min_row_size)
    inputs = case.create_inputs(pattern, 5)
    actual, expected = (
        compute_with_gradients(partial(run, pattern), inputs) for run in (case.run, case.define)
    )
    assert_all_close(actual, expected, 1e-12)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("pattern_name", "width", "dtype"),
    [
        ("hubs", 13, torch.float32),
        ("hubs", 1, torch.float64),
        ("long rows", 16, torch.float32),
        ("long rows", 67, torch.float64),
        ("long rows", 8, torch.float16),
        ("duplicates", 3, torch.bfloat16),
        ("duplicates", 132, torch.float32),
        ("no rows", 4, torch.float32),
    ],
    ids=str,
)
def test_backend_matches_reference(name, pattern_name, width, dtype, backend_device, monkeypatch):
    assert_matches_reference(name, pattern_name, width, dtype, backend_device, monkeypatch)


@pytest.mark.parametrize("name", CASES)
def test_strided_inputs_give_the_same_result(name, backend_device):
    case = CASES[name]
    pattern = PATTERNS["long rows"](case.min_row_size)
    inputs = [x.to(backend_device) for x in case.create_inputs(pattern, 16, torch.float32)]
    strided = [x.T.contiguous().T for x in inputs]
    assert_close(case.run(pattern, *strided), case.run(pattern, *inputs))


@pytest.mark.parametrize("name", ["spmm", "scaled spmm", "sddmm", "segment_max"])
def test_second_derivatives_are_exact(name):
    case = CASES[name]
    pattern = create_pattern([2, 1, 3], 4)
    inputs = [tensor.requires_grad_() for tensor in case.create_inputs(pattern, 2)]
    assert torch.autograd.gradgradcheck(partial(case.run, pattern), inputs)


@pytest.mark.parametrize("name", ["attention", "gatv2_scores", "edge_softmax"])
def test_missing_second_derivatives_raise(name):
    case = CASES[name]
    pattern = create_pattern([2, 1, 3], 4)
    inputs = [tensor.requires_grad_() for tensor in case.create_inputs(pattern, 2)]
    loss = case.run(pattern, *inputs).square().sum()
    (gradient,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match="cannot differentiate twice"):
        torch.autograd.grad(gradient.sum(), inputs[0])


def test_half_types_are_summed_in_float32(backend_device):
    matrix = ops.CsrMatrix(create_pattern([600], 600))
    x = torch.ones(600, 64, dtype=torch.bfloat16, device=backend_device)
    assert ops.spmm(matrix, x).unique().item() == 600  # a bfloat16 sum would stop at 256


@pytest.mark.parametrize("width", [2, 64])
def test_first_of_equal_maxima_gets_the_gradient(width, backend_device):
    pattern = create_pattern([100, 100], 100)
    x = torch.zeros(100, width)
    x[[37, 38, 90], 0], x[:, 1] = 1, -torch.inf
    x = x.to(backend_device).requires_grad_()
    ops.segment_max(pattern, x).sum().backward()
    assert x.grad[:, :2].nonzero().tolist() == [[0, 1], [37, 0]]
    assert x.grad.sum() == 2 * width


def test_maximum_propagates_nan(triton_device):
    x = torch.rand(100, 16)
    x[70, 3] = torch.nan
    actual = ops.segment_max(create_pattern([100], 100), x.to(triton_device))
    assert_close(actual.cpu(), x.amax(0, keepdim=True), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_maximum_gradient_keeps_extreme_values(dtype, backend_device):
    pattern, inf = create_pattern([1, 1, 2], 2), torch.inf
    pattern.indices[:] = 0, 0, 0, 1
    x = torch.tensor([[0.0], [1.0]], dtype=dtype).expand(2, 7).to(backend_device).requires_grad_()
    grad = torch.tensor(
        [
            [1e-30, 1e30, inf, inf, torch.nan, 0, 1e4],
            [3e-30, 3e30, 1, -inf, 1, 0, 1],
            [-1e-33, -1e27, 2, 2, -inf, 0, 1e-4],
        ],
        dtype=dtype,
    )
    ops.segment_max(pattern, x).backward(grad.to(backend_device))
    expected = torch.stack([grad[0] + grad[1], grad[2]])
    assert_close(x.grad.cpu(), expected, rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True)


def test_attention_is_stable_for_large_scores(backend_device, monkeypatch):
    case, pattern = CASES["attention"], PATTERNS["long rows"](0)
    x, *scores = case.create_inputs(pattern, 16)
    inputs = x, *(1000 * side for side in scores)
    actual = compute_with_gradients(partial(case.run, pattern), inputs, backend_device)
    expected = compute_with_gradients(partial(case.define, pattern), inputs)
    assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture
def dense_matrix(monkeypatch):
    """A scaled matrix that the Triton backend multiplies as a bitmap."""
    monkeypatch.setattr(bitmap, "MIN_ENTRY_COUNT", 1)
    pattern = create_pattern([0, 200, *[40] * 131], 200, hub_column=False)
    random = np.random.default_rng(0)
    return ops.CsrMatrix(pattern, None, *(random.uniform(0.5, 1.5, n) for n in pattern.shape))


@pytest.mark.parametrize(
    ("width", "dtype"), [(3, torch.float32), (70, torch.float32), (32, torch.float16)], ids=str
)
def test_bitmap_product_matches_definition(width, dtype, dense_matrix, triton_device):
    pattern, factors = dense_matrix.pattern, torch.from_numpy(dense_matrix.compute_values())
    (x,) = CASES["spmm"].create_inputs(pattern, width, dtype)
    actual = compute_with_gradients(partial(ops.spmm, dense_matrix), [x], triton_device)
    define = partial(define_spmm, pattern, factors=factors[:, None])
    assert_all_close(actual, compute_with_gradients(define, [x.double()]), TOLERANCES[dtype])
    assert ("bitmap", triton_device) in pattern._cache


def test_non_finite_embeddings_reach_only_their_rows_of_a_bitmap(dense_matrix, triton_device):
    x = torch.rand(200, 16)
    x[5, 0], x[190, 1] = torch.inf, torch.nan
    actual = ops.spmm(dense_matrix, x.to(triton_device)).cpu()
    pattern = dense_matrix.pattern
    terms = x[pattern.indices] * torch.from_numpy(dense_matrix.compute_values(np.float32))[:, None]
    expected = torch.stack([row.sum(0) for row in terms.split(pattern.row_sizes.tolist())])
    assert expected[:, 0].isinf().any() and expected[:, 0].isfinite().any()
    assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("name", CASES)
def test_inputs_with_too_few_rows_are_refused(name):
    case = CASES[name]
    pattern = PATTERNS["hubs"](case.min_row_size)
    inputs = case.create_inputs(pattern, 4)
    for index, tensor in enumerate(inputs):
        with pytest.raises(InputError, match="must be a matrix with"):
            case.run(pattern, *inputs[:index], tensor[:-1], *inputs[index + 1 :])
