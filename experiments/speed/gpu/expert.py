"""The expert's script on a GPU: all matrices are built there, and multiplied by cuSPARSE."""

from collections.abc import Callable
from functools import partial

import dgl
import torch
from torch import Tensor

import subpool_dgl as sp

from .. import graphs
from ..pooling import KeptTranspose
from .timing import DEVICE


def merge_entries(rows: Tensor, columns: Tensor, node_count: int, symmetric: bool) -> Tensor:
    """Return the distinct entries, with the diagonal, as a sorted 2 x E tensor."""
    keys = [rows * node_count + columns, torch.arange(node_count, device=DEVICE) * (node_count + 1)]
    if symmetric:
        keys.append(columns * node_count + rows)
    unique = torch.cat(keys).unique()
    return torch.stack([unique // node_count, unique % node_count])


def to_csr(entries: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return a CSR tensor with 32-bit indices, which cuSPARSE reads fastest."""
    csr = torch.sparse_coo_tensor(entries, values, shape).coalesce().to_sparse_csr()
    indices = csr.crow_indices().int(), csr.col_indices().int()
    return torch.sparse_csr_tensor(*indices, csr.values(), shape)


def create_product(
    entries: Tensor, values: Tensor, shape: tuple[int, int]
) -> Callable[[Tensor], Tensor]:
    matrices = to_csr(entries, values, shape), to_csr(entries.flip(0), values, shape[::-1])
    return lambda x: KeptTranspose.apply(*matrices, x.contiguous())


def create_mean_pooling(
    entries: Tensor, ids: Tensor, node_count: int
) -> Callable[[Tensor], Tensor]:
    """Return the mean over the rows `ids` of a square pattern."""
    row_indices = torch.full((node_count,), -1, device=DEVICE)
    row_indices[ids] = torch.arange(len(ids), device=DEVICE)
    rows, columns = entries[:, row_indices[entries[0]] >= 0]
    values = 1 / rows.bincount()[rows]
    return create_product(torch.stack([row_indices[rows], columns]), values, (len(ids), node_count))


def get_entries(matrix: sp.PoolingMatrix) -> Tensor:
    return torch.stack(matrix.pattern.get_coordinates(DEVICE))


def compute_gcn_weights(entries: Tensor) -> Tensor:
    """Normalize (destination, source) entries as DGL's GraphConv does."""
    return (entries[0].bincount()[entries[0]] * entries[1].bincount()[entries[1]]).rsqrt()


class GpuProblem:
    """Has the attributes of `ExpertProblem`. Without `members`, it samples walks with DGL."""

    def __init__(self, data: sp.GraphData, backbone: str, members: Tensor | None = None) -> None:
        self.node_count, ndata = data.graph.num_nodes(), data.graph.ndata
        src, dst = (ids.to(DEVICE) for ids in data.graph.edges())
        entries = merge_entries(dst, src, self.node_count, not graphs.is_directed(data.name))
        is_gcn = backbone == "gcn"
        values = compute_gcn_weights(entries) if is_gcn else 1 / entries[0].bincount()[entries[0]]
        self.hop = hop = create_product(entries, values, (self.node_count, self.node_count))
        x, self.labels = ndata["feat"].to(DEVICE), ndata["label"].to(DEVICE)
        if x.count_nonzero() < 0.1 * x.numel():
            self.own = own = create_product(x.nonzero().T, x[x != 0], x.shape)
            self.first: Callable[[Tensor], Tensor] = lambda weight: hop(own(weight))
        else:
            self.own, self.first = x.matmul, hop(x).matmul
        if members is None:
            members = self._sample_walks(entries, graphs.walk_sampler(data.name))
        self.create_pooling = partial(create_mean_pooling, members, node_count=self.node_count)
        self.train, self.val, self.test = (
            ndata[f"{role}_mask"].to(DEVICE).nonzero()[:, 0] for role in ("train", "val", "test")
        )
        self.pool_training = self.create_pooling(self.train)

    def _sample_walks(self, entries: Tensor, sampler: sp.RandomWalk) -> Tensor:
        graph = dgl.graph(tuple(entries.flip(0).int().cpu()), num_nodes=self.node_count)
        starts = graph.nodes().repeat_interleave(sampler.walks)
        traces = dgl.sampling.random_walk(graph, starts, length=sampler.length)[0].to(DEVICE).long()
        rows = traces[:, :1].expand(-1, sampler.length).flatten()
        return merge_entries(rows, traces[:, 1:].flatten(), self.node_count, symmetric=True)


def create_step(
    compute_loss: Callable[[], Tensor], module: torch.nn.Module
) -> Callable[[], Tensor]:
    """Return a step of fused AdamW that does not block the host, and that returns its loss."""
    optimizer = torch.optim.AdamW(
        module.parameters(), 1e-3, weight_decay=0, fused=True, capturable=True
    )

    def run_step() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run_step
