"""XGBoost's trees on a node's columns, their one-hop and two-hop means, and its degree."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
lazy import xgboost

from ...errors import InputError
from ...features.encoding import NumberColumn, parse_numbers
from ...features.labels import LabeledNodes
from ...features.neighbors import Neighbors, select_rows
from ...features.prepared import PreparedGraph
from ...memory import check_memory
from ..training_data import LabeledSamples
from .boosting import BoostedTrees

# `dataclass` evaluates annotations, which would import XGBoost. It does not evaluate an alias.
type Booster = xgboost.Booster

TREE_COUNT = 200
XGBOOST_PARAMETERS = frozendict(
    max_depth=6, learning_rate=0.05, subsample=0.8, colsample_bytree=0.6
)


@dataclass(frozen=True, kw_only=True, eq=False)
class XGBoostTrees(BoostedTrees):
    kind: ClassVar[str] = "xgboost"

    booster: Booster

    @classmethod
    def fit(
        cls, samples: LabeledSamples, class_count: int, class_weights: Tensor | None, seed: int
    ) -> XGBoostTrees:
        table = samples.gather_rows(lambda graph, ids: _build_graph_table(graph)[ids])
        dataset = xgboost.DMatrix(table.numpy(), samples.labels.numpy())
        if class_weights is not None:
            weights = class_weights[samples.labels]
            dataset.set_weight((weights / weights.mean()).numpy())
        parameters: dict[str, object] = {**XGBOOST_PARAMETERS, "seed": seed}
        parameters["nthread"] = torch.get_num_threads()
        parameters["objective"] = "binary:logistic"
        if class_count > 2:
            parameters |= {"objective": "multi:softprob", "num_class": class_count}
        return cls(booster=xgboost.train(parameters, dataset, TREE_COUNT))

    @staticmethod
    def parse_booster(model_json: Tensor) -> Booster:
        validate_xgboost_installed()
        return xgboost.Booster(model_file=bytearray(model_json.numpy()))

    def compute_logits(
        self, graph: PreparedGraph, known: LabeledNodes, ids: Tensor | None
    ) -> Tensor:
        return self.predict_table(select_rows(_build_graph_table(graph), ids))

    def compute_embeddings(self, graph: PreparedGraph) -> Tensor:
        return _build_graph_table(graph)

    def build_table(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        return graph.get_or_compute(_build_graph_table, lambda: _build_graph_table(graph))[ids]

    def predict_margins(self, table: np.ndarray) -> np.ndarray:
        return self.booster.inplace_predict(table, predict_type="margin")

    def predict_contributions(self, table: np.ndarray, class_count: int) -> np.ndarray:
        # Exact Shapley values of this many deep trees take too long with many classes.
        dataset, is_approximate = xgboost.DMatrix(table), class_count > 2
        return self.booster.predict(dataset, pred_contribs=True, approx_contribs=is_approximate)


def validate_xgboost_installed() -> None:
    if find_spec("xgboost") is None:
        raise InputError("xgbgraph needs XGBoost: pip install 'subpool-dgl[xgboost]'")


def _build_graph_table(graph: PreparedGraph) -> Tensor:
    description = f"{graph.data.name}: XGB-Graph's {3 * graph.space.width:,} columns"
    check_memory(28 * graph.node_count * graph.space.width, description, "use fewer features")
    columns, neighbors = _get_raw_columns(graph), Neighbors.from_graph(graph)
    mean = neighbors.compute_mean(columns)
    return torch.cat([columns, mean, neighbors.compute_mean(mean), neighbors.degrees], 1)


def _get_raw_columns(graph: PreparedGraph) -> Tensor:
    """Return the encoded features, but with each numeric column as it is, and 0 where missing."""
    values = graph.get_features().values.cpu()
    encoding = graph.space.encoding
    frame = graph.data.columns
    if encoding is None or frame is None:
        return values
    blocks = list(values.tensor_split(np.cumsum([c.width for c in encoding.columns]).tolist(), 1))
    for index, column in enumerate(encoding.columns):
        if isinstance(column, NumberColumn):
            numbers = parse_numbers(frame[column.name], column.name, graph.data.name)
            blocks[index] = torch.tensor(np.nan_to_num(numbers).clip(-1e30, 1e30)).float()[:, None]
    return torch.cat(blocks, 1)
