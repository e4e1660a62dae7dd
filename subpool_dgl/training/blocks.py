"""From a batch of nodes to their pooling rows, and the blocks that embed those rows' members."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor

from ..data.ordering import invert_permutation
from ..data.types import EdgesLike
from ..errors import InputError
from ..nn.messages import MessageGraph
from ..settings import ModelSettings, Settings
from ..sparse.matrix import PoolingMatrix


class Blocks(NamedTuple):
    """Each block's columns are the rows of the one before it. The first's are the graph's nodes."""

    blocks: list[MessageGraph]
    rows: PoolingMatrix


class SubgraphSampler(dgl.dataloading.Sampler):
    """A sampler for `dgl.dataloading.DataLoader`, which then yields `(input_nodes, output_nodes,
    blocks, rows)`. `rows` pools the last block's outputs into the batch's nodes.

    Args:
        graph: is prepared as a model would: edges merged, a loop per node, and symmetrized unless
            `directed`.
        matrix: the graph's whole `PoolingMatrix`.
        fanouts: for each layer, how many of a node's neighbors are drawn. None keeps all.
        max_pooled: how many members of a pooling row are drawn. None keeps all.
    """

    def __init__(
        self,
        graph: EdgesLike,
        matrix: PoolingMatrix,
        fanouts: Sequence[int | None] = (Settings.fanout,) * Settings.layers,
        max_pooled: int | None = Settings.max_pooled,
        directed: bool = False,
    ) -> None:
        super().__init__()
        self.messages = graph if isinstance(graph, MessageGraph) else MessageGraph(graph, directed)
        if not isinstance(matrix, PoolingMatrix) or matrix.shape != self.messages.matrix.shape:
            raise InputError(f"expected the graph's whole PoolingMatrix, not {matrix!r:.80}")
        if not isinstance(fanouts, Sequence) or not fanouts:
            raise InputError(f"fanouts must be a list with an entry per layer, not {fanouts!r}")
        for fanout in fanouts:
            ModelSettings(fanout=fanout, max_pooled=max_pooled)
        self.matrix, self.fanouts, self.max_pooled = matrix, tuple(fanouts), max_pooled

    def sample(self, g: dgl.DGLGraph, indices: Tensor) -> Any:
        """For DGL's DataLoader: the input nodes, `indices`, the blocks and the pooling rows."""
        blocks, rows = self.sample_blocks(indices)
        input_nodes, dgl_blocks = convert_to_dgl_blocks(blocks, indices.dtype)
        return input_nodes, indices, dgl_blocks, rows

    def sample_blocks(self, ids: Tensor, generator: torch.Generator | None = None) -> Blocks:
        """Draw the pooling rows of `ids`, and then the blocks from the last to the first."""
        rows, nodes = self.matrix.rows(ids, self.max_pooled, generator=generator).compact_columns()
        blocks: list[MessageGraph] = []
        for fanout in reversed(self.fanouts[1:]):
            block, nodes = self.messages.select_block(nodes, fanout, generator).compact_columns()
            blocks.insert(0, block)
        first = self.messages.select_block(nodes, self.fanouts[0], generator)
        return Blocks([first, *blocks], rows)


def convert_to_dgl_blocks(
    blocks: Sequence[MessageGraph], idtype: torch.dtype = torch.int64
) -> tuple[Tensor, list[dgl.DGLGraph]]:
    """Return the input nodes, and DGL blocks, whose first source nodes are their destinations.

    `edata["gcn"]` has the whole graph's GCN weights, scaled up to correct for the sampling.
    """
    first, input_ids = blocks[0].compact_columns()
    dst_order = np.arange(blocks[-1].pattern.row_count)
    dgl_blocks: list[dgl.DGLGraph] = []
    for block in reversed([first, *blocks[1:]]):
        pattern, centers = block.pattern, block.matrix.centers[dst_order]
        is_other = np.ones(pattern.column_count, bool)
        is_other[centers] = False
        src_order = np.concatenate([centers, np.flatnonzero(is_other)])
        src, dst = (
            invert_permutation(src_order)[pattern.indices],
            invert_permutation(dst_order)[pattern.compute_entry_rows()],
        )
        endpoints = tuple(torch.from_numpy(ids).to(idtype) for ids in (src, dst))
        dgl_block = dgl.create_block(endpoints, len(src_order), len(dst_order))
        weights = block.get_normalized("gcn").compute_values(np.float32)
        dgl_block.edata["gcn"] = torch.from_numpy(weights)
        dgl_blocks.insert(0, dgl_block)
        dst_order = src_order
    nodes = torch.from_numpy(input_ids[dst_order]).to(idtype)
    for dgl_block in dgl_blocks:
        dgl_block.srcdata[dgl.NID] = nodes[: dgl_block.num_src_nodes()]
        dgl_block.dstdata[dgl.NID] = nodes[: dgl_block.num_dst_nodes()]
    return nodes, dgl_blocks
