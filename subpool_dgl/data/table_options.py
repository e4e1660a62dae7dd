"""The options for reading a graph's tables. Model files store them by field name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..declaration import setting
from ..errors import InputError, check_choice
from .io.tables.normalization import normalize_name

UNKNOWN_NODE_POLICIES = ("error", "drop", "add")
# The `id_column` that means the row index.
ROW_NUMBER = "row number"
SUMMARIES = ("count", "sum", "mean", "least", "most", "spread")
_LIST_OPTIONS = (
    *("ignore_columns", "categorical", "edge_features", "edge_summaries"),
    *("unlabelled", "keep_classes"),
)


def _declare(default: Any, help: str | None, metavar: str = "NAME", **details: Any) -> Any:
    return setting(default, "tables", help, metavar=metavar, **details)


@dataclass(frozen=True)
class TableOptions:
    """How to read tables. Column names match in any letter case."""

    id_column: str | None = _declare(
        None, "The nodes' id column. Default: id or the like, else the first.", per_graph=True
    )
    label_column: str | None = _declare(None, "The class column. Default: label.", per_graph=True)
    edge_columns: tuple[str, str] | None = _declare(
        None,
        "An edge's two ends. Default: src and dst or the like, else the first two.",
        metavar="FROM TO",
        per_graph=True,
    )
    edge_kinds: tuple[str, str] | None = _declare(
        None, "The kinds of node at an edge's two ends.", metavar="KIND KIND", per_graph=True
    )
    edge_header: str = _declare(
        "auto", "Whether the edges' first row is a header.", metavar="yes|no", per_graph=True
    )
    ignore_columns: tuple[str, ...] = _declare(
        (), "A column that is no feature.", flag="--ignore-column"
    )
    categorical: tuple[str, ...] = _declare((), "A column of numeric codes.")
    edge_features: tuple[str, ...] = _declare(
        (),
        "An edge column to summarise at each node. Default: all numbers but ids and times.",
        flag="--edge-feature",
    )
    edge_summaries: tuple[str, ...] = _declare(
        (),
        f"A summary to make of edge columns, or none. Default: {', '.join(SUMMARIES)}.",
        flag="--edge-summary",
    )
    unlabelled: tuple[str, ...] = _declare(
        (), "A label that means no label.", metavar="VALUE", per_graph=True
    )
    keep_classes: tuple[str, ...] = _declare(
        (),
        "A label that is a real class, however it looks.",
        flag="--keep-class",
        metavar="VALUE",
        per_graph=True,
    )
    unknown_nodes: str = _declare(
        "error", "What to do with an edge to an unlisted node.", metavar="drop|add", per_graph=True
    )
    # It has no flag here, because the models' setting of the same name has one.
    directed: bool = _declare(False, None)
    # If set, only these features are read. No other column can then become a feature by mistake, so
    # the label, ignored and categorical columns may be absent.
    feature_columns: tuple[str, ...] | None = _declare(None, None)
    # For older models: the id and the endpoints are the first columns, whatever their names.
    columns_by_position: bool = _declare(False, None)
    time_column: str | None = _declare(
        None,
        "The edges' time, for periods: FOLDER@START..END. Default: their only one.",
        per_graph=True,
    )

    def __post_init__(self) -> None:
        for name in (*_LIST_OPTIONS, "edge_columns", "edge_kinds", "feature_columns"):
            value = getattr(self, name)
            if value is not None or name in _LIST_OPTIONS:
                object.__setattr__(self, name, _to_strings(value))
        check_choice("unknown_nodes", self.unknown_nodes, UNKNOWN_NODE_POLICIES)
        for summary in self.edge_summaries:
            check_choice("edge_summaries", summary, (*SUMMARIES, "none"))
        if "none" in self.edge_summaries and len({*self.edge_summaries, *self.edge_features}) > 1:
            raise InputError("--edge-summary none goes with no other, and with no --edge-feature")
        if not isinstance(self.directed, bool):
            raise InputError(f"directed must be True or False, not {self.directed!r}")
        check_choice("edge_header", self.edge_header, ("auto", "yes", "no"))
        pairs = {"--edge-columns": self.edge_columns, "--edge-kinds": self.edge_kinds}
        for flag, pair in pairs.items():
            if pair is not None and len(pair) != 2:
                raise InputError(f"{flag} takes two names, not {list(pair)}")
        for value in self.unlabelled:
            if value in self.keep_classes:
                raise InputError(f"{value!r} is given to both --unlabelled and --keep-class")

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> TableOptions:
        """Return the options of a model file. Missing keys keep their older behavior."""
        return cls(**{"columns_by_position": True, **stored})

    @property
    def label_name(self) -> str:
        return normalize_name(self.label_column or "label")

    @property
    def ignored_names(self) -> set[str]:
        return set(map(normalize_name, self.ignore_columns))

    @property
    def summaries(self) -> tuple[str, ...]:
        return () if "none" in self.edge_summaries else self.edge_summaries or SUMMARIES

    def restrict_to_features(
        self, columns: Sequence[str], text_columns: Sequence[str]
    ) -> TableOptions:
        """Return the options that read another graph for a model fitted on `columns`."""
        label = [name for name in self.categorical if normalize_name(name) == self.label_name]
        return replace(self, feature_columns=tuple(columns), categorical=(*text_columns, *label))


def _to_strings(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value),)
    return tuple(str(item) for item in value)
