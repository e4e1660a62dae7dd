"""The interface that the fit pipeline calls every safeguard through."""

from typing import Protocol

from ..data.graph_data import GraphData
from ..ensemble.context import FitContext
from ..ensemble.ensemble import Ensemble
from ..ensemble.schema import Schema
from ..features.prepared import GraphStore


class Safeguard(Protocol):
    """Each hook defaults to the identity, so a subclass overrides only those that it needs."""

    def transform_inputs(self, context: FitContext) -> FitContext:
        """Return the context that a stage trains on. Only this hook may read labels."""
        return context

    def transform_graph(self, data: GraphData, schema: Schema, store: GraphStore) -> GraphData:
        """Return the graph that members compute on, when fitting and when predicting."""
        return data

    def adjust_ensemble(self, ensemble: Ensemble, context: FitContext) -> Ensemble:
        """Return the ensemble to keep, given the one that was trained on the target's labels."""
        return ensemble
