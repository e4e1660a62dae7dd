"""LightGBM's gradient-boosted trees on neighbor aggregates."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
lazy import lightgbm

from ...features.aggregates import Block, NeighborAggregates, get_mean_blocks
from ...features.prepared import PreparedGraph
from ...features.projection import FeatureProjector
from ...features.statistics import compute_quantiles, interpolate_ranks, sample_node_ids
from ..stage import FittedCandidate
from ..training_data import TrainingData, center_logits, compute_log_prior, scatter_logits
from .base import StoredFields
from .boosting import BoostedTrees
from .factory import MemberContext, Role
from .projected import CHUNK_ROW_COUNT, AggregateMember

EXTRA_BLOCKS = (Block.SELF_MINUS_MEAN, Block.MAX, Block.MIN, Block.STRUCTURE_RANKS)
LIGHTGBM_PARAMETERS = frozendict(
    learning_rate=0.07,
    num_leaves=15,
    feature_fraction=0.3,
    max_bin=63,
    lambda_l2=5,
    # Such small tables gain little from more threads, which wait for each other on a busy machine.
    num_threads=1,
    deterministic=True,
    force_col_wise=True,
    verbose=-1,
)
MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 150, 15
# Bounds training rows times columns times trees per round.
MAX_TRAINING_WORK = 2_000_000
# Trees are skipped with fewer labels than this on the source, and on the target.
MIN_SOURCE_LABELS, MIN_TARGET_LABELS = 50, 1000
# On the target, they also need this many labels outside the majority class.
MIN_MINORITY_LABELS = 250
STORED_QUANTILE_COUNT = 31


class RankMode(StrEnum):
    """What is replaced by its rank within each graph. Model files store these values."""

    NONE = "nothing"
    FEATURES = "columns"
    AGGREGATES = "summaries"


@dataclass(frozen=True, kw_only=True, eq=False)
class LightGbmTrees(AggregateMember, BoostedTrees):
    """A LightGBM booster on the mean blocks and `EXTRA_BLOCKS`.

    Attributes:
        quantiles: of the ranked columns in the training graph.
        model_text: LightGBM's model string, as bytes.
    """

    kind: ClassVar[str] = "trees"
    stored_fields: ClassVar[StoredFields] = frozendict(
        usual="mean_logits",
        ranked="rank_mode",
        quantiles="quantiles",
        log_shares="log_prior",
        text="model_text",
    )

    rank_mode: str
    quantiles: Tensor
    log_prior: Tensor
    model_text: Tensor

    def compute_raw_logits(self, graph: PreparedGraph, ids: Tensor | None) -> Tensor:
        # A job's folds request the same nodes repeatedly, so rows are cached. NaN is not computed.
        allocate = partial(torch.full, (graph.node_count, len(self.log_prior)), torch.nan)
        logits = self.projector.get_or_compute(graph, self.model_text, allocate)
        ids = torch.arange(graph.node_count) if ids is None else ids
        missing_ids = ids[logits[ids, 0].isnan()]
        for chunk in missing_ids.split(CHUNK_ROW_COUNT) if len(missing_ids) else ():
            logits[chunk] = self.compute_table_logits(self.build_table(graph, chunk))
        return logits[ids]

    def compute_table_logits(self, table: Tensor) -> Tensor:
        return center_logits(self.predict_table(table).float() - self.log_prior)

    def build_table(self, graph: PreparedGraph, ids: Tensor) -> Tensor:
        aggregates = plain = self.projector.get_aggregates(graph)
        weight = self.projector.compute_adaptation_weight(graph)

        def rank_values(values: Tensor) -> Tensor:
            graph_quantiles = _get_graph_quantiles(self.projector, graph, self.rank_mode)
            return interpolate_ranks(values, graph_quantiles, self.quantiles, weight)

        if self.rank_mode == RankMode.FEATURES:
            aggregates = plain.get_or_compute(
                ("ranked", None if weight == 1 else self),
                lambda: NeighborAggregates(graph, rank_values(plain.self_features), plain.walks),
            )
        table = aggregates.concatenate_blocks(get_tree_blocks(graph), ids)
        return rank_values(table) if self.rank_mode == RankMode.AGGREGATES else table

    def predict_margins(self, table: np.ndarray) -> np.ndarray:
        thread_count = torch.get_num_threads()
        return np.asarray(self._booster.predict(table, raw_score=True, num_threads=thread_count))

    def predict_contributions(self, table: np.ndarray, class_count: int) -> np.ndarray:
        thread_count = torch.get_num_threads()
        return np.asarray(self._booster.predict(table, pred_contrib=True, num_threads=thread_count))

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.model_text.numpy().tobytes().decode())


@dataclass(frozen=True)
class TreeFactory:
    """Fits one `LightGbmTrees`.

    Attributes:
        fold: the fold of the training labels that stops it early, beside the validation labels.
            None holds out a fold only if there are no validation labels.
        min_labels, min_minority_labels: needed in all, and outside the majority class.
    """

    name: str
    design: str
    rank_mode: RankMode
    fold: int | None
    min_labels: int = MIN_SOURCE_LABELS
    min_minority_labels: int = 0
    role: Role = Role.TREES

    def is_applicable(self, context: MemberContext) -> bool:
        labels = context.data.training.labels
        return bool(
            len(labels) >= self.min_labels
            and len(labels) - labels.bincount().max() >= self.min_minority_labels
            and _compute_row_budget(context) >= 100 * context.data.class_count
        )

    def fit_member(self, context: MemberContext) -> list[FittedCandidate]:
        data, mask = self._split_labels(context.data)
        class_count, labels = data.class_count, data.validation.labels
        training = data.training.subsample_classes(_compute_row_budget(context), data.seed)
        quantiles = _get_graph_quantiles(context.projector, training.largest_graph, self.rank_mode)
        member = LightGbmTrees(
            design=self.design,
            origin=context.origin,
            projector=context.projector,
            rank_mode=self.rank_mode,
            quantiles=compute_quantiles(quantiles.T, STORED_QUANTILE_COUNT),
            log_prior=compute_log_prior(training.labels, class_count),
            model_text=torch.zeros(0),
        )
        parameters = {
            **LIGHTGBM_PARAMETERS,
            "objective": "binary" if class_count == 2 else "softmax",
            "num_class": 1 if class_count == 2 else class_count,
            "min_data_in_leaf": min(max(len(training) // 20, 3), 20),
            "seed": data.seed % 2**31,
        }
        table = training.gather_rows(member.build_table)
        dataset = lightgbm.Dataset(table.numpy(), training.labels.numpy())
        table = data.validation.gather_rows(member.build_table)
        # The validation labels are weighted to the class balance of the subsampled training set.
        sampled = training.labels.bincount(minlength=class_count).clamp(min=1)
        weights = sampled / data.training.labels.bincount(minlength=class_count).clamp(min=1)
        holdout = dataset.create_valid(table.numpy(), labels.numpy(), weights[labels].numpy())
        stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
        booster = lightgbm.train(parameters, dataset, MAX_ROUNDS, [holdout], callbacks=[stopping])
        # Prediction needs nothing that follows the trees.
        text = bytearray("".join(booster.model_to_string().partition("end of trees\n")[:2]), "utf8")
        member = replace(member, model_text=torch.frombuffer(text, dtype=torch.uint8))
        logits = member.compute_table_logits(table)
        member = replace(member, mean_logits=data.validation.compute_weighted_mean(logits))
        return context.stage.evaluate_members((member, scatter_logits(mask, logits)))

    def _split_labels(self, data: TrainingData) -> tuple[TrainingData, Tensor]:
        """Return the data to fit on, and the mask of its validation rows in `data.all_samples`."""
        if self.fold is None:
            return data.ensure_validation()
        mask = data.mask_fold(self.fold)
        validation = data.training[mask] + data.validation
        split = replace(data, training=data.training[~mask], validation=validation)
        return split, pad(mask, (0, len(data.validation)), value=True)


# No rank mode is the best on every pair of graphs.
SOURCE_TREE_FACTORIES: tuple[TreeFactory, ...] = (
    TreeFactory("trees", "trees on neighbourhood summaries", RankMode.NONE, 0),
    TreeFactory("trees_ranked_features", "trees on summaries of ranks", RankMode.FEATURES, 1),
    TreeFactory("trees_ranked_aggregates", "trees on ranks of summaries", RankMode.AGGREGATES, 2),
)
TARGET_TREE_FACTORY: TreeFactory = replace(
    SOURCE_TREE_FACTORIES[0],
    fold=None,
    min_labels=MIN_TARGET_LABELS,
    min_minority_labels=MIN_MINORITY_LABELS,
)


def get_tree_blocks(graph: PreparedGraph) -> tuple[str, ...]:
    return get_mean_blocks(graph) + EXTRA_BLOCKS


def _compute_row_budget(context: MemberContext) -> int:
    """Return the number of training rows that stays within `MAX_TRAINING_WORK`."""
    graph, class_count = context.data.training.graphs[0], context.data.class_count
    width = context.projector.get_aggregates(graph).self_features.shape[1]
    column_count = width * (len(get_tree_blocks(graph)) - 1)
    return MAX_TRAINING_WORK // (column_count * (1 if class_count == 2 else class_count))


def _get_graph_quantiles(
    projector: FeatureProjector, graph: PreparedGraph, rank_mode: str
) -> Tensor:
    if rank_mode == RankMode.NONE:
        return torch.zeros(0, 1)
    aggregates = projector.get_aggregates(graph)
    blocks = (Block.SELF,) if rank_mode == RankMode.FEATURES else get_tree_blocks(graph)

    def estimate_quantiles() -> Tensor:
        ids = sample_node_ids(graph.node_count)
        return compute_quantiles(aggregates.concatenate_blocks(blocks, ids))

    return aggregates.get_or_compute(("quantiles", rank_mode), estimate_quantiles)
