"""An epoch of a user's 3-layer DGL model under `accelerate`, against the same model in PyG."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import subpool_dgl as sp

from .. import graphs
from ..measure import Row, require_close
from ..own_model import HEADS, WIDTH, OwnModel
from .expert import compute_gcn_weights, create_step, to_csr
from .timing import DEVICE, race_jobs, select_graphs

LAYER_TYPES = ("GraphConv", "SAGEConv", "GATConv", "GATv2Conv")


class PygLayer(nn.Module):
    """A PyG layer with the weights of a DGL layer, and with DGL's order of arguments."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        state, options = layer.state_dict(), {"heads": HEADS, "add_self_loops": False}
        match type(layer).__name__:
            case "GraphConv":
                self.conv = pyg.GCNConv(layer._in_feats, WIDTH, normalize=False)
                weights = {"lin.weight": state["weight"].T, "bias": state["bias"]}
            case "SAGEConv":
                self.conv = pyg.SAGEConv(layer._in_src_feats, WIDTH)
                weights = {
                    "lin_l.weight": state["fc_neigh.weight"],
                    "lin_l.bias": state["fc_self.bias"],
                    "lin_r.weight": state["fc_self.weight"],
                }
            case "GATConv":
                self.conv = pyg.GATConv(layer._in_src_feats, WIDTH // HEADS, **options)
                names = {"lin.weight": "fc.weight", "att_src": "attn_l", "att_dst": "attn_r"}
                weights = {new: state[old] for new, old in (names | {"bias": "bias"}).items()}
            case _:
                self.conv = pyg.GATv2Conv(layer._in_src_feats, WIDTH // HEADS, **options)
                self.conv.bias = None
                weights = {"att": state.pop("attn")} | {
                    name.replace("fc_src", "lin_l").replace("fc_dst", "lin_r"): value
                    for name, value in state.items()
                }
        self.conv.load_state_dict(weights)

    def forward(self, edges: tuple, x: Tensor) -> Tensor:
        return self.conv(x, *edges)


def race_model(name: str, layer_type: str) -> Row:
    graph, ndata = graphs.prepare_graph(name), graphs.load(name).graph.ndata
    x, labels = ndata["feat"].to(DEVICE), ndata["label"].to(DEVICE)
    train = ((labels >= 0) & (torch.rand(len(x), device=DEVICE) < 0.6)).nonzero()[:, 0]
    model, train_labels = OwnModel(layer_type, x.shape[1], int(labels.max()) + 1), labels[train]
    peer = copy.deepcopy(model)
    peer.layers = nn.ModuleList(map(PygLayer, model.layers))

    def create_epoch(module: nn.Module, edges: Any, features: Tensor) -> Callable[[], Tensor]:
        module = sp.accelerate(copy.deepcopy(module)) if module is model else copy.deepcopy(module)
        module.to(DEVICE)
        return create_step(
            lambda: nn.functional.cross_entropy(module(edges, features)[train], train_labels),
            module,
        )

    edge_index = torch.stack(graph.edges()).long().to(DEVICE)
    is_gcn, entries = layer_type == "GraphConv", edge_index.flip(0)
    values = compute_gcn_weights(entries) if is_gcn else x.new_ones(graph.num_edges())
    jobs = {
        "ours": create_epoch(model, graph, sp.nn.constant(x.clone())),
        "without `constant`": create_epoch(model, graph, x),
        "PyG": create_epoch(peer, (edge_index, values) if is_gcn else (edge_index,), x),
    }
    if "GAT" not in layer_type:
        jobs["PyG on CSR"] = create_epoch(peer, (to_csr(entries, values, (len(x), len(x))),), x)
    losses = []
    for job in jobs.values():
        torch.manual_seed(0)
        losses.append([job().item(), job().item()])
        require_close(losses[:1], losses[-1:])
    seconds = race_jobs(jobs)
    undeclared_seconds = seconds.pop("without `constant`")
    peer_seconds = min(value for contender, value in seconds.items() if contender != "ours")
    note = f"{peer_seconds / undeclared_seconds:.1f}x without `constant`"
    return Row(f"epoch, a user's 3 layers of {layer_type}", name, seconds, 2, note)


def measure_rows() -> Iterator[Row]:
    for name in select_graphs("acm", "arxiv-time-4", "generated-target"):
        for layer_type in LAYER_TYPES:
            yield race_model(name, layer_type)
