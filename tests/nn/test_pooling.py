import copy

import dgl
import pytest
import torch
from dgl.nn import GATConv
from torch.func import functional_call
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.ops.cpu.sparse import _get_bitmap, _get_slices
from tests.graphs import build_graph, random_graph, run_python

MODES = ["mean", "sum", "gcn", "max", "attn"]


def by_dgl(pool, graph, x, weights=None):
    if weights is not None:
        total = dgl.ops.u_mul_e_sum(graph, x, weights[:, None])
        return total / graph.in_degrees()[:, None] if pool.mode == "mean" else total
    if pool.mode == "attn":
        parameters = dict(pool.attention.named_parameters())
        return functional_call(GATConv(pool.dim, pool.dim, 1), parameters, (graph, x))[:, 0]
    if pool.mode == "gcn":
        norm = graph.in_degrees().to(x)[:, None].rsqrt()
        return dgl.ops.copy_u_sum(graph, x * norm) * norm
    return getattr(dgl.ops, f"copy_u_{pool.mode}")(graph, x)


def test_attention_starts_with_the_parameters_of_dgls_layer():
    torch.manual_seed(0)
    actual_values = sp.SubgraphPool("attn", dim=8).attention.state_dict()
    torch.manual_seed(0)
    reference_values = GATConv(8, 8, num_heads=1).state_dict()
    assert list(actual_values) == list(reference_values)
    assert_close(actual_values, reference_values, rtol=0, atol=0)


def output_and_gradients(output, inputs):
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    return [t.cpu().double() for t in (output, *torch.autograd.grad(output, inputs, upstream))]


def assert_like_dgl(mode, matrix, width, device, dtype=torch.float32, ids=None, tolerance=2e-4):
    torch.manual_seed(0)
    pool = sp.SubgraphPool(mode, dim=width).to(dtype)
    x = torch.randn(matrix.shape[1], width).to(dtype)
    oracle, exact = copy.deepcopy(pool).double(), x.double().requires_grad_()
    expected = by_dgl(oracle, matrix.to_dgl(), exact)[slice(None) if ids is None else ids]
    expected = output_and_gradients(expected, [exact, *oracle.parameters()])
    x = x.to(device).requires_grad_()
    actual = pool.to(device)(matrix if ids is None else matrix.rows(ids), x)
    assert actual.dtype == dtype
    for actual_values, reference_values in zip(
        output_and_gradients(actual, [x, *pool.parameters()]), expected, strict=True
    ):
        assert_close(
            actual_values,
            reference_values,
            rtol=tolerance,
            atol=tolerance * (1 + reference_values.abs().max().item()),
        )


@pytest.mark.parametrize("mode", MODES)
def test_every_width_agrees_with_dgl(mode, device):
    matrix = sp.KHop(2, "out")(random_graph(90, 300, skew=2))
    for width in (1, 3, 4, 6, 8, 13, 16, 24, 32, 40, 64, 65, 100, 256):
        assert_like_dgl(mode, matrix, width, device)
        assert_like_dgl(mode, matrix, width, device, torch.float64, tolerance=1e-10)


@pytest.mark.parametrize("mode", MODES)
def test_a_large_symmetric_matrix_and_its_parts_agree_with_dgl(mode, device):
    matrix = sp.RandomWalk(3, 15, seed=0)(random_graph(3000, 9000, skew=3))
    assert_like_dgl(mode, matrix, 40, device)
    assert_like_dgl(
        mode, matrix, 64, device, ids=torch.tensor([2999, 0, 17, 17, *range(100, 1500)])
    )


@pytest.mark.parametrize("mode", ["mean", "sum", "gcn"])
def test_a_dense_matrix_agrees_with_dgl(mode, each_build, set_threads):
    matrix = sp.KHop(2, "out")(random_graph(323, 3000))
    assert _get_bitmap(matrix.pattern) is not None
    for width in (1, 7, 16, 41):
        assert_like_dgl(mode, matrix, width, "cpu")
        assert_like_dgl(mode, matrix, width, "cpu", torch.float64, torch.arange(20, 300), 1e-10)
    x, pooled = torch.randn(323, 5), []
    x[7, 0] = torch.inf
    for threads in (1, 3):
        set_threads(threads)
        pooled.append(sp.SubgraphPool(mode)(matrix, x))
    assert torch.equal(*pooled)
    assert (~pooled[0].isfinite()).sum() == (matrix.indices == 7).sum()


@pytest.mark.parametrize("mode", ["mean", "sum", "gcn", "max"])
def test_full_rows_agree_with_dgl(mode, each_build, set_threads):
    sampler, graph = sp.RandomWalk(3, 30, seed=0), random_graph(1030, 4000, skew=3)
    matrix = sampler(graph)
    assert _get_slices(matrix.pattern) and _get_bitmap(matrix.pattern) is None
    for width in (1, 7, 16, 41):
        assert_like_dgl(mode, matrix, width, "cpu")
    assert_like_dgl(mode, matrix, 11, "cpu", torch.float64, torch.arange(5000) % 700, 1e-10)
    x, pooled = torch.randn(1030, 5), []
    x[7, 0] = torch.inf
    for threads in (1, 7):
        set_threads(threads)
        pooled.append(sp.SubgraphPool(mode)(sampler(graph), x))
    assert torch.equal(*pooled)
    assert (~pooled[0].isfinite()).sum() == (matrix.indices == 7).sum()


@pytest.mark.parametrize("value", [1, -torch.inf])
def test_the_lowest_id_wins_a_tie_in_full_rows(value, each_build):
    matrix = sp.RandomWalk(3, 30, seed=0)(random_graph(1030, 4000))
    x = torch.full((1030, 3), float(value), requires_grad=True)
    sp.SubgraphPool("max")(matrix, x).sum().backward()
    lowest = matrix.indices[matrix.indptr[:-1]]
    assert torch.equal(x.grad[:, 0].long(), lowest.bincount(minlength=1030))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(mode, dtype, device):
    assert_like_dgl(mode, sp.KHop(1)(random_graph(30, 40)), 8, device, dtype, tolerance=0.04)


@pytest.mark.parametrize("mode", MODES)
def test_gradcheck(mode, device):
    torch.manual_seed(0)
    matrix = sp.KHop(2, "in")(random_graph(9, 14)).rows([8, 1, 1, 4])
    pool = sp.SubgraphPool(mode, dim=3).to(device, torch.float64)
    x = torch.randn(9, 3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: pool(matrix, x), x, nondet_tol=1e-12)
    if mode in ("mean", "sum", "gcn"):
        assert torch.autograd.gradgradcheck(lambda x: pool(matrix, x), x, nondet_tol=1e-12)


@pytest.mark.parametrize("mode", ["mean", "sum"])
@pytest.mark.parametrize("direction", ["both", "out"])
def test_weights_agree_with_dgl(mode, direction, device):
    matrix, pool = sp.KHop(2, direction)(random_graph(200, 500)), sp.SubgraphPool(mode)
    inputs = [
        torch.randn(size, dtype=torch.float64, requires_grad=True)
        for size in ((200, 5), (matrix.nnz,))
    ]
    actual = pool(matrix, inputs[0].to(device), weights=inputs[1].to(device))
    expected = by_dgl(pool, matrix.to_dgl(), *inputs)
    assert_close(output_and_gradients(actual, inputs), output_and_gradients(expected, inputs))


def test_attention_survives_huge_scores(device):
    torch.manual_seed(0)
    matrix, pool = sp.KHop(1)(random_graph(50, 200)), sp.SubgraphPool("attn", dim=4)
    x = 1000 * torch.randn(50, 4)
    expected = by_dgl(pool, matrix.to_dgl(), x)
    assert_close(pool.to(device)(matrix, x.to(device)).cpu(), expected, rtol=1e-2, atol=1e-1)


def test_a_tied_maximum_has_one_winner(device):
    x = torch.ones(3, 2, device=device, requires_grad=True)
    sp.SubgraphPool("max")(sp.KHop(1)(build_graph([(0, 1), (1, 2)], 3)), x).sum().backward()
    assert x.grad[:, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("mode", MODES)
def test_odd_shapes(mode, device):
    matrix, pool = sp.KHop(1)(random_graph(20, 30)), sp.SubgraphPool(mode, dim=6).to(device)
    x = torch.randn(12, 20, device=device).T[:, ::2].requires_grad_()
    expected = pool(matrix, x.contiguous())
    assert_close(pool(matrix, x), expected)
    assert_close(pool(matrix, x.reshape(20, 2, 3)), expected.view(20, 2, 3))
    nothing = pool(matrix.rows([]), x)
    nothing.sum().backward()
    assert nothing.shape == (0, 6) and not x.grad.any()
    assert pool(sp.KHop()(build_graph([], 0)), x[:0]).shape == (0, 6)


@pytest.mark.parametrize("mode", MODES)
def test_first_use_in_inference_mode_does_not_stop_training(mode, device):
    matrix, pool = sp.KHop(1)(random_graph(20, 30)), sp.SubgraphPool(mode, dim=2).to(device)
    x = torch.randn(20, 2, device=device, requires_grad=True)
    with torch.inference_mode():
        pool(matrix, x)
    pool(matrix, x).sum().backward()
    assert x.grad.any()


@pytest.mark.parametrize("mode", MODES)
def test_threads_do_not_change_a_bit(mode, set_threads):
    matrix, pool = (
        sp.KHop(2, "out")(random_graph(2000, 9000, skew=3)),
        sp.SubgraphPool(mode, dim=16),
    )
    if mode == "attn":
        pool.attention.fc.weight.data = torch.eye(16)
    x, results = torch.randn(2000, 16, requires_grad=True), []
    for threads in (1, 8):
        set_threads(threads)
        results.append(output_and_gradients(pool(matrix, x), [x]))
    assert_close(
        *results, **({"rtol": 1e-4, "atol": 1e-4} if mode == "attn" else {"rtol": 0, "atol": 0})
    )


def test_only_attention_has_parameters():
    assert [bool(list(sp.SubgraphPool(mode, dim=2).parameters())) for mode in MODES] == [
        False
    ] * 4 + [True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: sp.SubgraphPool("median"), "mode must be one of"),
        (lambda m: sp.SubgraphPool("attn"), "dim"),
        (lambda m: sp.SubgraphPool("attn", dim=3)(m, torch.ones(5, 2)), "dim=3"),
        (lambda m: sp.SubgraphPool()(m, torch.ones(4, 2)), "each of 5 nodes"),
        (lambda m: sp.SubgraphPool()(m, torch.ones(5, 2).long()), "floating-point"),
        (lambda m: sp.SubgraphPool()(m.to_dgl(), torch.ones(5, 2)), "PoolingMatrix"),
        (lambda m: sp.SubgraphPool()(m, torch.ones(5, 2), torch.ones(2)), "one per entry"),
        (lambda m: sp.SubgraphPool("max")(m, torch.ones(5, 2), torch.ones(5)), "take weights"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(sp.InputError, match=message):
        call(sp.KHop(0)(build_graph([], 5)))


@pytest.mark.unsanitized
def test_backward_on_100_000_nodes_fits_far_below_n_squared(simulated):
    # N x N would take 10 GB even at a byte for each pair.
    printed = run_python("""
        import resource, psutil, torch
        import subpool_dgl as sp
        from tests.simulated_device import NAME
        torch.set_num_threads(1)
        matrix = sp.KHop(1)(torch.randint(100_000, (2, 300_000)), num_nodes=100_000)
        pools = [sp.SubgraphPool(mode, dim=8) for mode in ("mean", "gcn", "max", "attn")]
        limit = psutil.Process().memory_info().vms + 2**31
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for device in ("cpu", NAME):
            x, weights = (torch.randn(n, requires_grad=True) for n in ((100_000, 8), matrix.nnz))
            sum(pool.to(device)(matrix, x.to(device)) for pool in pools).sum().backward()
            pools[0](matrix, x.to(device), weights.to(device)).sum().backward()
            print(bool(x.grad.any() and weights.grad.any()))
    """)
    assert printed.split() == ["True", "True"]
