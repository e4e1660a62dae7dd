"""Tensors stay where they are given, whatever torch's defaults, and the host waits for none."""

import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.nn.backbones import BACKBONES
from subpool_dgl.nn.pooling import MODES
from tests.graphs import random_graph, run_python


def test_the_simulated_device_refuses_and_counts(simulated):
    x = torch.ones(3).to(simulated.NAME)
    with pytest.raises(RuntimeError, match="cpu"):
        x + torch.ones(3)
    assert (x.sum().item(), x.cpu().tolist()) == (3, [1, 1, 1])
    assert (simulated.uploads.total(), simulated.waits.total()) == (1, 2)


@pytest.mark.parametrize(("name", "mode"), list(zip(BACKBONES, MODES, strict=True)))
@pytest.mark.parametrize("width", [5, 200])
def test_a_second_step_neither_waits_nor_uploads(name, mode, width, simulated):
    graph, device = random_graph(50, 150), torch.device(simulated.NAME)
    messages, matrix = (
        sp.nn.MessageGraph(graph, directed=True),
        sp.KHop(2, "in")(graph).rows([4, 2]),
    )
    x = sp.nn.Constants(torch.eye(50, width), device)
    backbone, pool = BACKBONES[name](width, 8).to(device), sp.SubgraphPool(mode, 8).to(device)
    for _ in range(2):
        simulated.uploads.clear()
        pool(matrix, backbone(messages, x)).sum().backward()
    assert not simulated.waits and not simulated.uploads


def test_torchs_defaults_change_no_result():
    printed = run_python("""
        import torch
        torch.set_default_dtype(torch.float64)
        torch.set_default_device("meta")
        import subpool_dgl as sp
        from subpool_dgl.ops import CrossEntropy
        from subpool_dgl.nn.backbones import BACKBONES
        from subpool_dgl.nn.distances import compute_mmd
        from subpool_dgl.nn.pooling import MODES

        def results():
            with torch.device("cpu"):
                edges, labels = torch.randint(1100, (2, 4000)), torch.randint(3, (550,))
                mask, dense = torch.arange(1100) < 550, torch.randn(1100, 70, dtype=torch.float32)
            yield sp.KHop(2, max_neighbors=3)(edges, 1100).indices
            matrix = sp.PoolingMatrix.from_scipy(sp.RandomWalk(2, 3)(edges, 1100).to_scipy())
            yield from sp.KHop(1)(matrix.to_dgl()).rows(mask).to_dgl().edges()
            messages = sp.nn.MessageGraph(edges, num_nodes=1100)
            yield from messages.to_dgl().edges()
            for x in (dense, dense * (dense > 2)):
                for backbone, pool in modules:
                    nodes = backbone(messages, sp.nn.Constants(x, x.device))
                    pooled = pool(matrix.rows(mask, sample=3), nodes)
                    loss = CrossEntropy(labels)(pooled) + compute_mmd(pooled[:50], pooled[50:90])
                    yield from torch.autograd.grad(loss, [*backbone.parameters()])

        with torch.device("cpu"):
            modules = [
                (backbone(70, dropout=0.1).float(), sp.SubgraphPool(mode, 64).float())
                for backbone, mode in zip(BACKBONES.values(), MODES)
            ]
            made = [sp.SubgraphPool("attn", 4), *(kind(4) for kind in BACKBONES.values())]
        assert {p.dtype for module in made for p in module.parameters()} == {torch.float64}
        torch.manual_seed(0)
        unusual = list(results())
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.manual_seed(0)
        print(len(unusual) > 50, all(map(torch.equal, unusual, results())))
    """)
    assert printed.split() == ["True", "True"]
