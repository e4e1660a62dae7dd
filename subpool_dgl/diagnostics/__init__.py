"""Why transfer helps or hurts: the paper's discrepancy measures, the verdict and the report."""

from .discrepancy import Discrepancy, cmd, node_discrepancy, subgraph_discrepancy

__all__ = ["Discrepancy", "cmd", "node_discrepancy", "subgraph_discrepancy"]
