"""Mini-batches and chunked inference, against the full graph."""

import dgl
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.features.prepared import GraphStore
from subpool_dgl.nn.backbones import BACKBONES
from subpool_dgl.nn.pooling import MODES
from subpool_dgl.ops import AdamW
from subpool_dgl.training import block_encoder as encoder
from tests.graphs import build_graph, edited, list_rows, pair, prepared_by_dgl, random_graph
from tests.training.test_own_parts import OwnGnn, OwnPool

EXACT = {"fanout": None, "max_pooled": None}


class BlockGcn(nn.Module):
    num_layers = 2

    def __init__(self, in_features):
        super().__init__()
        self.layers = nn.ModuleList(dgl.nn.GraphConv(n, 12, "none") for n in (in_features, 12))

    def forward(self, g, x):
        for layer in self.layers:
            x = dgl.nn.GraphConv(1, 12, weight=False, bias=False)(g, x) @ layer.weight
            x = (x + layer.bias).tanh()
        return x

    def forward_block(self, layer, block, x):
        return self.layers[layer](block, x, edge_weight=block.edata["gcn"]).tanh()


@pytest.fixture
def gradients(monkeypatch):
    """The gradient of every step. No step is taken."""
    seen = []

    def record(self):
        seen.append([parameter.grad.clone() for parameter in self.parameters])
        for parameter in self.parameters:
            parameter.grad = None

    monkeypatch.setattr(AdamW, "step", record)
    return seen


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(encoder, "CHUNK_ENTRIES", 200)
    monkeypatch.setattr(encoder, "CHUNK_ROWS", 50)


def sparse_pair():
    return [edited(d, feat=(d.graph.ndata["feat"] > 1.8).float()) for d in pair(feature_count=64)]


@pytest.mark.parametrize("backbone", [*BACKBONES, BlockGcn])
@pytest.mark.parametrize("pooling", MODES)
@pytest.mark.parametrize("directed", [False, True])
def test_a_batchs_gradient_is_the_full_graphs(backbone, pooling, directed, gradients):
    source = edited(
        pair()[0], train_mask=torch.arange(300) % 50 == 3, val_mask=None, test_mask=None
    )
    settings = {"sampler": sp.KHop(1), "pooling": pooling, "directed": directed}
    for batches in ({}, {"batch_size": 6, **EXACT}):
        sp.SubgraphClassifier(backbone, **settings, **batches).fit(source, epochs=1)
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_an_epochs_batches_cover_each_label_once(backbone, gradients, device):
    source = edited(
        sparse_pair()[0], train_mask=torch.arange(300) < 120, val_mask=None, test_mask=None
    )
    for batches in ({}, {"batch_size": 30, **EXACT}):
        sp.SubgraphClassifier(backbone, layers=3, device=device, **batches).fit(source, epochs=1)
    whole, *parts = gradients
    assert len(parts) == 4
    assert_close([sum(each) / 4 for each in zip(*parts, strict=True)], whole, atol=1e-5, rtol=1e-4)


def test_sources_and_class_weights_count_as_on_full_graphs(gradients):
    sources = [pair(200)[0], pair(60)[1]]
    for batches in ({}, {"batch_size": 500, **EXACT}):
        sp.SubgraphClassifier(class_weight=[1, 5, 2, 1], **batches).fit(sources, epochs=1)
    assert_close(*gradients)


@pytest.mark.parametrize("mode", ["mean", "sum", "gcn"])
def test_sampled_rows_have_no_bias(mode):
    matrix = sp.KHop(2)(random_graph(60, 90, skew=3))
    ids, x = torch.arange(60).repeat(3000), torch.eye(60).double()
    torch.manual_seed(0)
    part = matrix.rows(ids, sample=4)
    assert all(len(row) <= 5 and i in row for i, row in enumerate(list_rows(part)[:60]))
    assert all(row == sorted(set(row)) for row in list_rows(part)[:600])
    pool = sp.SubgraphPool(mode)
    assert_close(pool(part, x).view(3000, 60, 60).mean(0), pool(matrix, x), rtol=0.3, atol=0)
    assert_close(
        pool(part, x).view(3000, 60, 60).mean(0).sum(1), pool(matrix, x).sum(1), rtol=0.02, atol=0
    )
    assert_close(pool(part.rows([7, 2]), x), pool(part, x)[[7, 2]])
    if mode != "gcn":
        assert_close(pool(part, x, torch.full((part.nnz,), 2.0)), 2 * pool(part, x))


def test_a_seed_gives_the_same_batches_on_any_threads(set_threads):
    matrix, drawn = sp.KHop(2)(random_graph(3000, 20_000)), []
    for threads in (1, 4):
        set_threads(threads)
        torch.manual_seed(0)
        drawn.append(matrix.rows(torch.arange(3000), sample=5).indices)
        assert torch.get_num_threads() == threads
    assert torch.equal(*drawn)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_the_sampler_works_in_a_users_loader(workers, idtype):
    graph = random_graph(200, 500, skew=2).astype(idtype)
    matrix, x, model = sp.RandomWalk(2, 5)(graph), torch.randn(200, 4), BlockGcn(4)
    pool = sp.SubgraphPool("gcn")
    expected = pool(matrix, model(prepared_by_dgl(graph, directed=True), x))
    sampler = sp.SubgraphSampler(graph, matrix, [None, None], None, directed=True)
    loader = dgl.dataloading.DataLoader(
        graph, graph.nodes(), sampler, batch_size=48, shuffle=True, num_workers=workers
    )
    seen = []
    for input_nodes, output_nodes, blocks, rows in loader:
        hidden = x[input_nodes]
        for layer, block in enumerate(blocks):
            assert torch.equal(
                block.srcdata[dgl.NID][: block.num_dst_nodes()], block.dstdata[dgl.NID]
            )
            hidden = model.forward_block(layer, block, hidden)
        assert_close(pool(rows, hidden), expected[output_nodes])
        seen += output_nodes.tolist()
    assert sorted(seen) == list(range(200))


def test_sampled_blocks_keep_to_their_fanouts_and_to_the_graph():
    graph = random_graph(200, 3000)
    sampler = sp.SubgraphSampler(graph, sp.KHop(1)(graph), [2, 5], max_pooled=3)
    _, _, blocks, rows = sampler.sample(graph, torch.arange(10))
    assert [block.in_degrees().max() for block in blocks] == [3, 6] and rows.nnz <= 40
    for block in blocks:
        sources, ends = block.edges()
        ids = block.srcdata[dgl.NID]
        assert prepared_by_dgl(graph).has_edges_between(ids[sources], ids[ends]).all()


@pytest.mark.parametrize("backbone", [*BACKBONES, BlockGcn])
@pytest.mark.parametrize("pooling", ["gcn", "max", "attn"])
@pytest.mark.parametrize("graphs", [pair, sparse_pair])
def test_chunks_match_the_full_graph(backbone, pooling, graphs, small_chunks):
    source, target = graphs()
    whole, chunked = (
        sp.SubgraphClassifier(backbone, sp.KHop(1), pooling, directed=True, batch_size=size)
        .fit(source, epochs=0)
        .finetune(target, epochs=10, lr=0.01)
        for size in (None, 32)
    )
    assert_close(chunked.embed(target), whole.embed(target))
    assert_close(chunked.predict_proba(target), whole.predict_proba(target), atol=1e-5, rtol=0)


def test_no_layer_sees_more_than_a_chunk(small_chunks):
    sizes = []

    class Watched(BlockGcn):
        def forward_block(self, layer, block, x):
            sizes.append((layer, block.num_dst_nodes()))
            return super().forward_block(layer, block, x)

    model = sp.SubgraphClassifier(Watched, batch_size=8).fit(pair()[0], epochs=0)
    sizes.clear()
    model.predict(pair()[1])
    assert [layer for layer, _ in sizes] == sorted(layer for layer, _ in sizes)
    assert max(rows for _, rows in sizes) <= 50 and sum(rows for _, rows in sizes) == 600


def test_features_can_stay_in_a_file(tmp_path):
    source, _ = pair()
    dgl.save_graphs(
        str(tmp_path / "g.bin"),
        edited(source, feat=None, train_mask=None, val_mask=None, test_mask=None),
    )
    np.save(tmp_path / "g.feat.npy", source.graph.ndata["feat"].numpy())
    mapped = sp.split(sp.load(tmp_path / "g.bin"))
    models = [sp.SubgraphClassifier(batch_size=64).fit(data, epochs=3) for data in (source, mapped)]
    assert torch.equal(models[0].predict_proba(source), models[1].predict_proba(mapped))
    graph = models[1].prepare_inputs(mapped, GraphStore())
    assert graph.get_features().values.data_ptr() == mapped.graph.ndata["feat"].data_ptr()
    assert str(tmp_path / "g.feat.npy") in open("/proc/self/maps").read()  # noqa: SIM115


@pytest.mark.parametrize(("dtype", "order"), [("f8", "F"), (">f4", "C"), ("f2", "C"), ("i8", "C")])
def test_a_feature_file_may_have_any_numeric_type_and_order(dtype, order, tmp_path):
    dgl.save_graphs(str(tmp_path / "g.bin"), build_graph([(0, 1)], 5))
    np.save(tmp_path / "g.feat.npy", np.arange(10).reshape(5, 2).astype(dtype, order))
    assert_close(sp.load(tmp_path / "g.bin").graph.ndata["feat"], torch.arange(10.0).view(5, 2))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.save(path, np.full((5, 2), "a")), "5 rows of numbers"),
        (lambda path: np.save(path, np.ones((4, 2), np.float32)), "5 rows of numbers"),
        (lambda path: np.save(path, np.array([{}] * 5)), "not a whole file"),
        (lambda path: path.write_text("1,2"), "not a whole file"),
        (lambda path: path.write_text(""), "not a whole file"),
    ],
)
def test_a_bad_feature_file_is_named(write, message, tmp_path):
    dgl.save_graphs(str(tmp_path / "g.bin"), build_graph([(0, 1)], 5))
    write(tmp_path / "g.feat.npy")
    with pytest.raises(sp.InputError, match=message):
        sp.load(tmp_path / "g.bin")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sp.SubgraphClassifier(OwnGnn, batch_size=8), "batch_size .* OwnGnn"),
        (lambda: sp.SubgraphClassifier(pooling=OwnPool(), batch_size=8), "batch_size .* OwnPool"),
        (lambda: sp.baselines.DANN(batch_size=8), "DANN takes no batch_size"),
        (lambda: sp.SubgraphClassifier(batch_size=0), "batch_size must be"),
        (lambda: sp.SubgraphClassifier(batch_size=8, fanout=0), "fanout must be"),
    ],
)
def test_what_cannot_train_in_batches_is_refused(make, message):
    with pytest.raises(sp.InputError, match=message):
        make().fit(pair(40)[0], epochs=1)


def test_default_epochs_count_steps_and_given_ones_passes():
    source = edited(pair(100)[0], train_mask=torch.arange(100) < 99, val_mask=None, test_mask=None)
    model = sp.SubgraphClassifier("mlp", None, hidden=4, batch_size=25)
    assert len(model.fit(source).history_["fit"].losses) == 500 / 4
    assert len(model.fit(source, epochs=7).history_["fit"].losses) == 7


def test_auto_learns_in_batches_and_its_file_remembers_them(tmp_path):
    source, target = pair()
    model = sp.AutoTransfer("sage", epochs=6, hidden=16, batch_size=100).fit(source, target)
    assert model.score(target) > 0.85
    model.save(tmp_path / "model")
    loaded = sp.load_model(tmp_path / "model")
    assert loaded.batch_size == 100
    loaded.batch_size = None
    assert_close(loaded.predict_proba(target), model.predict_proba(target), atol=1e-5, rtol=0)
