"""A DGL graph with the metadata that a DGLGraph cannot hold."""

from dataclasses import dataclass, field

import dgl
import numpy as np
lazy import pandas as pd

from .table_options import TableOptions

# `dataclass` evaluates annotations, which would import pandas. It does not evaluate an alias.
type DataFrame = pd.DataFrame

# `ndata` keys: labels known before a period, and whether a queue sampled the node at random.
EARLIER_LABEL_KEY, AUDIT_KEY = "earlier_label", "audit_mark"
MASK_KEYS = ("train_mask", "val_mask", "test_mask")


@dataclass(frozen=True, eq=False)
class GraphData:
    """A DGLGraph with its node ids, class names and named feature columns.

    Attributes:
        graph: has `ndata["label"]` (-1 is unlabelled), `ndata["feat"]` and the masks, if any.
        node_ids: each node's id, as text.
        class_names: the name of each value of `ndata["label"]`.
        columns: named features, one row per node: float64 (NaN is missing) or `category` of text.
            Where these are present, models encode them and do not read `ndata["feat"]`.
        name: the dataset's name or the path, for messages.
        table_options: how the tables were read, if the graph came from tables.
        notes: how the reader interpreted each column, one line each.
        id_ranks: each node's rank when sorted by id, or None if the nodes are already sorted.
        node_kinds: each node's type, as text, if there are several. Ids are unique within a type.
        extra_columns: columns that the reader omitted or converted, as plain numbers or text, for
            a model that was fitted on them.
        dataset: the name and the family of the named dataset that the graph was loaded as.
    """

    graph: dgl.DGLGraph
    node_ids: np.ndarray | None = field(default=None, repr=False)
    class_names: tuple[str, ...] | None = None
    columns: DataFrame | None = field(default=None, repr=False)
    name: str = "the graph"
    table_options: TableOptions | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    id_ranks: np.ndarray | None = field(default=None, repr=False)
    node_kinds: np.ndarray | None = field(default=None, repr=False)
    extra_columns: DataFrame | None = field(default=None, repr=False)
    dataset: tuple[str, str | None] | None = field(default=None, repr=False)

    @property
    def paper_protocol(self) -> str | None:
        """The family of the paper's datasets whose settings apply, without safeguards.

        A copy of a dataset under another name is the user's own graph, and has none.
        """
        return self.dataset[1] if self.dataset and self.dataset[0] == self.name else None
