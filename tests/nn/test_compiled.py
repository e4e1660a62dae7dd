import pickle

import dgl
import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.ops.cpu import structure
from tests.graphs import random_graph
from tests.nn.test_pooling import MODES, output_and_gradients

# It traces both passes as the default backend does, but takes no C++ compiler's time.
BACKEND = "aot_eager"


@pytest.mark.parametrize("mode", [*MODES, "weighted"])
def test_pooling_compiles_into_one_graph(mode):
    torch.compiler.reset()
    pool = sp.SubgraphPool(mode.replace("weighted", "mean"), dim=6)

    def model(matrix, x, *weights):
        return pool(matrix, x.tanh().view(-1, 2, 3), *weights).sin()

    compiled = torch.compile(model, fullgraph=True, backend=BACKEND)
    whole = sp.KHop(1)(random_graph(40, 90))
    for make in (
        lambda: whole,
        lambda: pickle.loads(pickle.dumps(sp.KHop(1)(random_graph(40, 90, seed=1)))),
        lambda: whole.rows([3, 3, 9]),
    ):
        sizes = [(40, 6), make().nnz][: 1 + (mode == "weighted")]
        inputs = [torch.randn(size, requires_grad=True) for size in sizes]
        # Nothing here keeps the matrix for the backward pass.
        found = [run(make(), *inputs) for run in (compiled, model)]
        assert_close(*(output_and_gradients(out, [*inputs, *pool.parameters()]) for out in found))


def test_compiled_pooling_reuses_the_transpose(monkeypatch):
    calls, transpose_csr = [], structure.transpose_csr
    monkeypatch.setattr(structure, "transpose_csr", lambda *a: calls.append(a) or transpose_csr(*a))
    pool = torch.compile(sp.SubgraphPool("mean"), fullgraph=True, backend=BACKEND)
    matrix, x = sp.KHop(1, "in")(random_graph(40, 90)), torch.randn(40, 6, requires_grad=True)
    for _ in range(3):
        pool(matrix, x).sum().backward()
    assert len(calls) == 1


def test_a_matrix_from_inference_mode_trains_when_compiled():
    with torch.inference_mode():
        matrix = sp.KHop(1)(random_graph(40, 90))
    x = torch.randn(40, 6, requires_grad=True)
    torch.compile(sp.SubgraphPool("mean"), fullgraph=True, backend=BACKEND)(
        matrix, x
    ).sum().backward()
    assert x.grad.sum().item() == pytest.approx(40 * 6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mode", ["mean", "max", "attn"])
def test_pooling_compiles_with_inductor_on_a_gpu(mode):
    torch.compiler.reset()
    pool, matrix = sp.SubgraphPool(mode, dim=16).cuda(), sp.KHop(1, "in")(random_graph(40, 90))
    x = torch.randn(40, 16, device="cuda", requires_grad=True)
    outputs = [run(matrix, x) for run in (torch.compile(pool, fullgraph=True), pool)]
    assert_close(*(output_and_gradients(out, [x]) for out in outputs), rtol=1e-4, atol=1e-5)


def test_an_accelerated_module_still_compiles():
    graph, x = dgl.add_self_loop(random_graph(40, 90)), torch.randn(40, 6).double()
    layer = dgl.nn.GINConv(torch.nn.Linear(6, 2)).double()
    expected = layer(graph, x)
    assert_close(torch.compile(sp.nn.accelerate(layer), backend=BACKEND)(graph, x), expected)
