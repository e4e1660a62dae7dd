import dgl
import pytest
import torch

import subpool_dgl as sp
from tests.graphs import build_graph, pair


def add_noise_edges(data, seed):
    """Ten times as many edges at random, which weigh next to nothing."""
    graph, random = data.graph.clone(), torch.Generator().manual_seed(seed)
    graph.edata["amount"] = torch.full((graph.num_edges(),), 500.0)
    endpoints = torch.randint(300, (2, 6000), generator=random)
    return dgl.add_edges(graph, *endpoints, data={"amount": torch.full((6000,), 0.5)})


@pytest.mark.parametrize("batch_size", [None, 200])
def test_edge_weights_affect_model_and_walks_and_are_saved(batch_size, tmp_path):
    source, target = map(add_noise_edges, pair(signal=1.5), (0, 1))
    plain, weighted = (
        sp.SubgraphClassifier(
            "sgc",
            sp.RandomWalk(walks=10, weight=name),
            edge_weight=name,
            batch_size=batch_size,
            fanout=None,
        ).fit(source, epochs=40, lr=0.03)
        for name in (None, "amount")
    )
    assert weighted.score(target) > plain.score(target) + 0.2
    weighted.save(tmp_path / "m")
    assert torch.equal(
        sp.load_model(tmp_path / "m").predict_proba(target), weighted.predict_proba(target)
    )


def test_auto_gains_from_edge_weights():
    source, target = map(add_noise_edges, pair(signal=1), (0, 1))
    plain, weighted = (sp.AutoTransfer(edge_weight=n).fit(source, target) for n in (None, "amount"))
    assert weighted.score(target) > plain.score(target) + 0.1


def test_custom_backbone_receives_weights_and_summed_edata():
    graph, received = build_graph([(0, 1), (0, 1), (1, 2)], 3), {}
    graph.ndata.update(feat=torch.eye(3), label=torch.tensor([0, 1, 0]))
    graph.edata["amount"] = torch.tensor([1.0, 2.0, 6.0])

    class RecordingBackbone(torch.nn.Linear):
        def forward(self, g, x, edge_weight=None):
            edges = g.edge_ids(torch.tensor([0, 1]), torch.tensor([1, 2]))
            received.update(data=g.edata["amount"][edges].tolist(), weights=edge_weight[edges])
            return super().forward(x)

    sp.SubgraphClassifier(RecordingBackbone(3, 2), directed=True, edge_weight="amount").fit(
        graph, epochs=1
    )
    assert received["data"] == [3, 6] and received["weights"][1] == 2 * received["weights"][0]


@pytest.mark.parametrize(
    ("name", "message"), [("amount", "as an edge feature"), ("sum", "not among")]
)
def test_invalid_weights_raise(name, message):
    graph = pair(40)[0].graph
    graph.edata["amount"] = -torch.ones(graph.num_edges())
    with pytest.raises(sp.InputError, match=message):
        sp.SubgraphClassifier(edge_weight=name).fit(graph)
