"""A forward and a backward pass of mean, max and attention pooling."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch_geometric.nn import GATConv, SimpleConv

import subpool_dgl as sp

from .. import graphs
from ..measure import Row, require_close
from .cuda_graph import GraphedFunction
from .expert import create_mean_pooling, get_entries
from .timing import DEVICE, measure_peak_bytes, race_jobs, select_graphs

# PyG gathers entries x width, several times over. It sits out where one such tensor is larger.
MAX_GATHER_FRACTION = 1 / 12

type Layers = Mapping[str, Callable[[Tensor], Tensor]]


def create_jobs(layers: Layers, node_count: int, width: int) -> dict[str, Callable[[], tuple]]:
    """Return both passes of each layer, after checking that their results agree."""
    # A column's values are distinct, because the peers differ in how ties share a gradient.
    ranks = torch.rand(node_count, width, device=DEVICE).argsort(0).contiguous()
    x, upstream = 2 * ranks / node_count - 1, torch.randn(node_count, width, device=DEVICE)

    def run_passes(layer: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
        inputs = x.detach().requires_grad_()
        out = layer(inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, upstream)

    jobs: dict = {name: partial(run_passes, layer) for name, layer in layers.items()}
    expected = jobs["ours"]()
    for job in jobs.values():
        require_close(expected, job())
    return jobs


def race_matrix(matrix: sp.PoolingMatrix, description: str, name: str) -> Iterator[Row]:
    entries, node_count = get_entries(matrix), matrix.shape[0]
    edge_index, on_gpu = entries.flip(0), matrix.to(DEVICE)
    offsets, total_bytes = on_gpu.indptr[:-1].int(), torch.cuda.mem_get_info()[1]
    cusparse = create_mean_pooling(entries, torch.arange(node_count, device=DEVICE), node_count)
    for mode, width in (("mean", 16), ("mean", 64), ("mean", 256), ("max", 64)):
        layers: dict = {
            "ours": partial(sp.SubgraphPool(mode), matrix),
            "embedding_bag": partial(embedding_bag, on_gpu.indices, offsets=offsets, mode=mode),
        }
        if 4 * matrix.nnz * width < MAX_GATHER_FRACTION * total_bytes:
            layers["PyG"] = partial(SimpleConv(mode), edge_index=edge_index)
        if mode == "mean":
            layers["cuSPARSE"] = cusparse
        jobs, note = create_jobs(layers, node_count, width), ""
        if mode == "mean":
            replays = race_jobs({n: GraphedFunction(jobs[n], DEVICE) for n in ("ours", "cuSPARSE")})
            note = f"{replays['cuSPARSE'] / replays['ours']:.1f}x over cuSPARSE as CUDA graphs"
        yield Row(
            f"{mode} pooling over {description}, width {width}", name, race_jobs(jobs), 2, note
        )


def race_attention(matrix: sp.PoolingMatrix, name: str, width: int = 64) -> Row:
    pool = sp.SubgraphPool("attn", width).to(DEVICE)
    peer = GATConv(width, width, add_self_loops=False).to(DEVICE)
    peer.lin.weight, peer.bias = pool.attention.fc.weight, pool.attention.bias
    peer.att_src, peer.att_dst = pool.attention.attn_l, pool.attention.attn_r
    layers = {
        "ours": partial(pool, matrix),
        "PyG": partial(peer, edge_index=get_entries(matrix).flip(0)),
    }
    jobs = create_jobs(layers, matrix.shape[0], width)
    peak_bytes, peer_bytes = map(measure_peak_bytes, jobs.values())
    note = f"peak memory {peak_bytes / 1e6:.0f} MB against {peer_bytes / 1e6:.0f} MB"
    return Row(f"attention pooling over walks, width {width}", name, race_jobs(jobs), 5, note)


def measure_rows() -> Iterator[Row]:
    for name in select_graphs("arxiv-time-5", "twitch-de", "generated-target"):
        matrix = graphs.walk_matrix(name)
        yield from race_matrix(matrix, "walks", name)
        yield race_attention(matrix, name)
    for name in select_graphs("twitch-de", "generated-small"):
        yield from race_matrix(sp.KHop(2)(graphs.prepare_graph(name)), "2 hops", name)
