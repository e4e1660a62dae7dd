import copy

import pytest
import torch
from torch.testing import assert_close

from subpool_dgl import InputError
from subpool_dgl.nn import Constants, MessageGraph
from subpool_dgl.nn.backbones import BACKBONES
from tests.graphs import prepared_by_dgl, random_graph
from tests.nn.test_pooling import output_and_gradients


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("features", ["sparse", "dense", "trained"])
def test_the_fast_route_is_dgls_forward_and_gradients(name, directed, features, device):
    torch.manual_seed(0)
    graph = random_graph(1000, 2000, skew=3)
    x = torch.randn(1000, 70, dtype=torch.float64) * (
        torch.rand(1000, 70) < (0.03 if features == "sparse" else 1)
    )
    module = BACKBONES[name](70, hidden=40, layers=3).double()
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    inputs = [x.requires_grad_()] if features == "trained" else []
    expected = output_and_gradients(
        module(prepared_by_dgl(graph, directed), x), [*module.parameters(), *inputs]
    )

    for dtype, tolerance in ((torch.float64, 1e-9), (torch.float32, 2e-3)):
        actual_values = copy.deepcopy(module).to(device, dtype)
        given = x.to(device, dtype) if inputs else Constants(x.to(dtype), torch.device(device))
        assert inputs or (given.sparse is not None) == (features == "sparse")
        actual = output_and_gradients(
            actual_values(MessageGraph(graph, directed), given),
            [*actual_values.parameters(), *inputs],
        )
        for result, oracle in zip(actual, expected, strict=True):
            assert_close(
                result, oracle, rtol=tolerance, atol=tolerance * (1 + oracle.abs().max().item())
            )


@pytest.mark.parametrize("name", BACKBONES)
def test_dropout_acts_in_training_only(name, device):
    graph, x = MessageGraph(random_graph(500, 900)), torch.randn(500, 5, device=device)
    module = BACKBONES[name](5, layers=1, dropout=0.25).to(device)
    clean, dropped = module.eval()(graph, x), module.train()(graph, x)
    kept = dropped != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert_close(dropped[kept], clean[kept] / 0.75)


@pytest.mark.parametrize("name", ["gcn", "sage", "gat", "sgc"])
def test_features_with_too_few_rows_are_refused(name):
    with pytest.raises(InputError, match="37 rows"):
        BACKBONES[name](5, 8, 1)(MessageGraph(random_graph(37, 90)), torch.randn(20, 5))
