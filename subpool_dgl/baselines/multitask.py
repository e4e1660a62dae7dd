"""Multi-task: the sources and the target train one model together."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ..data.graph_data import GraphData
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..errors import InputError
from ..estimators.pipeline import fit_joint_ensemble
from ..features.splits import Split
from .parts.baseline import Baseline


@dataclass(eq=False)
class MultiTask(Baseline):
    """The one baseline whose `fit` reads the target's training and validation labels. Each graph's
    loss counts the same, and the target chooses the epoch."""

    kind: ClassVar[str] = "multitask"
    needs_whole_graphs: ClassVar[bool] = False

    def fit_ensemble(self, context: FitContext) -> Ensemble:
        if context.target is None:
            raise InputError("MultiTask trains on the target's labels: give fit a target=")
        validation = context.validation or context.use_target_as_source().validation
        return fit_joint_ensemble(self, replace(context, validation=validation))

    def _split_target(self, target: GraphData) -> Split:
        return Split.from_masks(target, self.seed)
