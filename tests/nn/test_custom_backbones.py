import pytest
import torch
from dgl.nn import GraphConv
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg

from subpool_dgl.nn.custom_backbones import call_backbone, detect_convention
from tests.graphs import random_graph


class OnData(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = pyg.GCNConv(3, 2)

    def forward(self, data):
        return self.layer(data.x, data.edge_index, data.edge_weight)


class OtherNames(OnData):
    def forward(self, h, edges, edge_weight=None):
        return self.layer(h, edges, edge_weight)


class Adapted(OnData):
    def forward(self, g, x, edge_weight=None):
        return self.layer(x, torch.stack(g.edges()).long(), edge_weight)


@pytest.mark.parametrize("kind", [OnData, OtherNames, Adapted])
@pytest.mark.parametrize("weights", [None, torch.linspace(1, 2, 60)])
def test_each_convention_gets_the_edges_and_their_weights(kind, weights):
    graph, x, module = random_graph(20, 60), torch.randn(20, 3), kind()
    expected = module.layer(x, torch.stack(graph.edges()), weights)
    assert_close(call_backbone(module, graph.int(), x, weights), expected)


def test_pygs_own_modules_run_on_the_features_device(device):
    graph, x = random_graph(20, 60), torch.randn(20, 3)
    for module in (
        pyg.SAGEConv(3, 2),
        pyg.GraphSAGE(3, 4, 2),
        pyg.Sequential("x, edge_index", [(pyg.SAGEConv(3, 2), "x, edge_index -> x"), nn.ReLU()]),
    ):
        expected = module(x, torch.stack(graph.edges()))
        found = call_backbone(module.to(device), graph, x.to(device), torch.ones(60, device=device))
        assert_close(found.cpu(), expected)
    assert detect_convention(GraphConv(3, 2)) == "dgl"
