"""A grid file: tables whose every cell is a job. docs/grids.md has the format."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..data.datasets import is_dataset
from ..data.table_options import TableOptions
from ..errors import InputError, check_choice, check_count, check_number
from ..evaluation.methods import METHODS, validate_settings
from ..evaluation.references import is_reference
from ..settings import Settings
from .measures import MEASURE_BY_VALUE

PLOTS = ("bars", "lines", "points")
MAX_SEEDS, MAX_CELLS, MAX_FILE_BYTES = 10_000, 100_000, 2**22
PANEL_KEYS = {"title", "rows", "columns", "settings", "plot", "x_label", "y_label", "rank"}
HEADING_KEYS = {"label", "group", "paper", "ranked", "for"}


@dataclass(frozen=True)
class Cell:
    """A job, and which of its values is shown, averaged over its targets. Paths are absolute."""

    target: tuple[str, ...]
    source: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    method: str = "auto"
    value: str = "score"
    perturb: float = 0.0
    seeds: int = 10
    settings: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not is_reference(self.method):
            check_choice("method", self.method, METHODS)
        check_choice("value", self.value, MEASURE_BY_VALUE)
        check_number("perturb", self.perturb, 0, 10)
        check_count("seeds", self.seeds, 1, MAX_SEEDS)
        if not self.source and self.measure != "statistics":
            raise InputError("it has no source")
        if len(self.target) > 1 and self.measure in ("points", "statistics"):
            raise InputError(f"{self.value} is of one target, not of several")
        TableOptions(**self.tables)
        validate_settings(
            {name: value for name, value in self.settings.items() if not is_reference(value)}
        )

    def split_by_target(self) -> list[Cell]:
        def name_validation(target: str) -> tuple[str, ...]:
            """However it is named, the target must not choose with its test labels."""
            return tuple("target" if name == target else name for name in self.validation)

        return [
            replace(self, target=(name,), validation=name_validation(name)) for name in self.target
        ]

    @property
    def measure(self) -> str:
        return MEASURE_BY_VALUE[self.value]


@dataclass(frozen=True)
class Row:
    """`paper` has the paper's text for each column, and then for the rank."""

    label: str
    group: str
    paper: tuple[str, ...]
    ranked: bool
    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class Panel:
    title: str
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    rank: bool
    plot: str | None
    x_label: str
    y_label: str


@dataclass(frozen=True)
class Grid:
    name: str
    title: str
    panels: tuple[Panel, ...]

    @property
    def cells(self) -> list[Cell]:
        return [cell for panel in self.panels for row in panel.rows for cell in row.cells]


def read_grid(path: Path, overrides: Mapping[str, Any] | None = None) -> Grid:
    """Parse and validate a grid file. `overrides` replace what the file says, in every cell."""
    if not path.is_file():
        raise InputError(f"{path}: no such grid file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: a grid file may have {MAX_FILE_BYTES:,} bytes at most")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        title, panels = (
            str(document.pop("title", path.stem)),
            _parse_tables(document.pop("panels", [{}]), "panels"),
        )
        return Grid(
            path.stem,
            title,
            tuple(
                _parse_panel(document, section, overrides or {}, path.parent) for section in panels
            ),
        )
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: not UTF-8, which TOML requires: save it with that encoding"
        ) from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _parse_panel(
    document: dict, section: dict, overrides: Mapping[str, Any], directory: Path
) -> Panel:
    spec = {**document, **section}
    for key in sorted(spec.keys() - PANEL_KEYS):
        raise InputError(f"there is no key called {key!r} here: a setting goes under [settings]")
    outer, inner = _parse_tables(
        [document.get("settings", {}), section.get("settings", {})], "settings"
    )
    columns = _parse_tables(spec.get("columns"), "columns", "target")
    row_tables = _parse_tables(spec.get("rows"), "rows", "method")
    if len(row_tables) * len(columns) > MAX_CELLS:
        raise InputError(f"a table may have {MAX_CELLS:,} cells at most")
    if "plot" in spec:
        check_choice("plot", spec["plot"], PLOTS)

    def parse_cell(row: dict, column: dict) -> Cell:
        try:
            values = {**outer, **inner, **column, **row}
            (by_method,) = _parse_tables([values.pop("for", {})], "for")
            (method_values,) = _parse_tables([by_method.get(str(values.get("method")), {})], "for")
            return _parse_cell({**values, **method_values, **overrides}, directory)
        except InputError as error:
            raise InputError(
                f"row {_get_label(row)!r}, column {_get_label(column)!r}: {error}"
            ) from None

    rows = []
    for row in row_tables:
        paper = row.get("paper", [])
        if not isinstance(paper, list) or len(paper) not in (0, len(columns), len(columns) + 1):
            raise InputError(
                f"row {_get_label(row)!r}: paper needs a list with an entry per column"
            )
        cells = tuple(parse_cell(row, column) for column in columns)
        if any((c.value == "points") != (spec.get("plot") == "points") for c in cells):
            raise InputError('value = "points" and plot = "points" go together')
        group, ranked = str(row.get("group", "")), bool(row.get("ranked", True))
        rows.append(Row(_get_label(row), group, tuple(map(str, paper)), ranked, cells))
    title, *axes = (str(spec.get(key, "")) for key in ("title", "x_label", "y_label"))
    headings = tuple(map(_get_label, columns))
    return Panel(title, headings, tuple(rows), bool(spec.get("rank")), spec.get("plot"), *axes)


def _parse_cell(values: dict[str, Any], directory: Path) -> Cell:
    def resolve_path(text: Any, is_graph: bool = False) -> Any:
        if is_graph and is_dataset(text):
            return text.lower()
        if is_graph or is_reference(text):
            return str((directory / Path(text).expanduser()).resolve())
        return text

    def pop_graph_names(key: str) -> tuple[str, ...]:
        names = values.pop(key, [])
        names = names if isinstance(names, list) else [names]
        if not all(isinstance(name, str) and name for name in names):
            raise InputError(f"{key} must be a graph's name or path, or a list of them")
        return tuple(
            n if (key, n) == ("validation", "target") else resolve_path(n, True) for n in names
        )

    def pop_fields(dataclass_type: type) -> dict[str, Any]:
        return {
            f.name: resolve_path(values.pop(f.name))
            for f in fields(dataclass_type)
            if f.name in values
        }

    target, source, validation = map(pop_graph_names, ("target", "source", "validation"))
    if not target:
        raise InputError("it has no target")
    section = {
        key: resolve_path(values.pop(key))
        for key in ("method", "value", "perturb", "seeds")
        if key in values
    }
    if isinstance(values.get("checkpoint"), str):
        values["checkpoint"] = str(directory.resolve() / values["checkpoint"])
    settings, tables = pop_fields(Settings), pop_fields(TableOptions)
    if "directed" in settings:
        tables["directed"] = settings["directed"]
    for key in sorted(values.keys() - HEADING_KEYS):
        raise InputError(f"there is no setting called {key!r}")
    return Cell(target, source, validation, **section, settings=settings, tables=tables)


def _parse_tables(values: Any, name: str, shorthand_key: str | None = None) -> list[dict[str, Any]]:
    """Return a list of TOML tables. With `shorthand_key`, a string is that key's value."""
    if isinstance(values, list) and values:
        entries = [
            {shorthand_key: e} if shorthand_key and isinstance(e, str) else e for e in values
        ]
        if all(isinstance(entry, dict) for entry in entries):
            return entries
    raise InputError(f"{name} is missing, empty or of the wrong type")


def _get_label(heading: Mapping[str, Any]) -> str:
    values = (str(value) for key, value in heading.items() if key not in HEADING_KEYS)
    return str(heading.get("label", ", ".join(values)))
