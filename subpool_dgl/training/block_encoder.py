"""Runs a backbone on blocks of a graph, so that its device never holds the whole graph."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..devices import move_graph
from ..errors import InputError, check_count
from ..features.sparse import SparseConstants, to_dense_tensor
from ..nn.backbones import GAT
from ..nn.constants import Constants
from ..nn.messages import MessageGraph
from ..ops import Pattern, prepare_spmm, upload_array, upload_rows
from ..sparse.product import SparseMatrix
from .blocks import convert_to_dgl_blocks

# The most rows, and about the most entries, of one chunk in inference.
CHUNK_ROWS, CHUNK_ENTRIES = 2**16, 2**24


class BlockInputs(NamedTuple):
    """A block per hop, in the form that the backbone takes, and the first block's input rows."""

    blocks: Sequence[Any]
    x: Tensor | SparseMatrix


class BlockEncoder:
    """Takes a built-in backbone, or a user's with `num_layers` and `forward_block`."""

    def __init__(
        self, backbone: Any, is_built_in: bool, messages: MessageGraph, features: Constants
    ) -> None:
        self.backbone, self.is_built_in = backbone, is_built_in
        self.messages, self.features, self.device = messages, features, features.device
        if not is_built_in:
            if not hasattr(backbone, "forward_block"):
                raise InputError(
                    f"batch_size cannot apply to the backbone {type(backbone).__name__}: give it "
                    "num_layers and forward_block(layer, block, x), or leave out batch_size"
                )
            check_count("a backbone's num_layers", getattr(backbone, "num_layers", None), 1)
        self.hop_count: int = backbone.hops if is_built_in else backbone.num_layers

    def encode_blocks(self, blocks: Sequence[MessageGraph]) -> Tensor:
        """Return the embeddings of the last block's rows."""
        return self.encode_inputs(self.load_inputs(blocks))

    @torch.no_grad()
    def encode_all_nodes(self) -> Tensor:
        """Return every node's embedding on the host, computed one layer at a time."""
        hidden, node_ids = None, np.arange(self.messages.pattern.row_count)
        for hop in range(self.hop_count):
            outputs = None
            for ids in split_into_chunks(self.messages.pattern, node_ids):
                inputs = self.load_inputs([self.messages.select_block(ids)], hidden)
                chunk = self.encode_inputs(inputs, hop).cpu()
                if outputs is None:
                    outputs = chunk.new_empty(len(node_ids), *chunk.shape[1:])
                outputs[ids] = chunk
            hidden = outputs
        assert hidden is not None
        return hidden

    def load_inputs(
        self, blocks: Sequence[MessageGraph], hidden: Tensor | None = None
    ) -> BlockInputs:
        """Gather the rows that `blocks` read, from `hidden` or else from the features."""
        if not self.is_built_in:
            input_nodes, dgl_blocks = convert_to_dgl_blocks(blocks)
            x = self._gather_rows(hidden, input_nodes.numpy())
            return BlockInputs([move_graph(block, self.device) for block in dgl_blocks], x)
        sparse = self.features.sparse if hidden is None else None
        if sparse is None:
            x = self.features.values if hidden is None else hidden
            # A product can read its rows in place, but GAT would project all of them first.
            if x.device == self.device and not isinstance(self.backbone, GAT):
                return BlockInputs(blocks, x)
        first, src_ids = blocks[0].compact_columns()
        rows = self._gather_rows(hidden, src_ids) if sparse is None else sparse.select_rows(src_ids)
        return BlockInputs([first, *blocks[1:]], rows)

    def prepare_products(self, inputs: BlockInputs) -> None:
        """Build and upload the matrices of both passes ahead of `encode_inputs`."""
        normalization = self.backbone.normalization if self.is_built_in else None
        matrices = [block.get_normalized(normalization) for block in inputs.blocks if normalization]
        # Dense features are propagated first, and need no gradient.
        is_sparse = isinstance(inputs.x, SparseMatrix)
        matrices = [inputs.x, *matrices] if is_sparse else matrices
        for matrix in matrices + [m.transposed for m in (matrices if is_sparse else matrices[1:])]:
            prepare_spmm(matrix, self.device)

    def encode_inputs(self, inputs: BlockInputs, first_hop: int = 0) -> Tensor:
        x: Any = inputs.x
        for hop, block in enumerate(inputs.blocks, first_hop):
            if self.is_built_in:
                x = self.backbone.forward_hop(hop, block, x)
                continue
            x = self.backbone.forward_block(hop, block, x)
            if not isinstance(x, Tensor) or x.ndim < 2 or len(x) != block.num_dst_nodes():
                raise InputError("forward_block must return a row for each destination node")
        return x.flatten(1) if hop + 1 == self.hop_count else x

    def _gather_rows(self, hidden: Tensor | None, ids: np.ndarray) -> Tensor:
        if hidden is None and isinstance(self.features, SparseConstants):
            return upload_array(to_dense_tensor(self.features.rows[ids]), self.device)
        return upload_rows(self.features.values if hidden is None else hidden, ids, self.device)


def split_into_chunks(pattern: Pattern, ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield at least one run of `ids`. The rows of a run have a bounded number of entries."""
    sizes = pattern.indptr[ids + 1] - pattern.indptr[ids]
    chunk_indices = np.maximum(sizes, CHUNK_ENTRIES // CHUNK_ROWS).cumsum() // CHUNK_ENTRIES
    return iter(np.split(ids, np.flatnonzero(np.diff(chunk_indices)) + 1))
