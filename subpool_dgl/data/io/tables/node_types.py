"""Infers the node type of each id in an edges or labels table."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...table_options import TableOptions
from .column_roles import find_types, get_base_name, is_edge_type_name
from .features import read_categories
from .ids import is_all_digits
from .nodes import NodeGroups
from .normalization import normalize_name, quote
from .table import Table, count_true, sample_values

# For each node type, the rows whose id is of that type.
type RowsByType = dict[str, slice | np.ndarray]
_ALL_ROWS = slice(None)
# Two nouns of one group may name the same node type.
_SYNONYM_GROUPS = (
    "user customer client account member person buyer reviewer author patient student player",
    "merchant shop store business restaurant hotel",
    "item product movie film book song track game video ad",
    *("paper article post tweet", "device", "ip", "card", "terminal", "tag", "course", "drug"),
)
_GROUP_BY_NOUN = {noun: group for group in _SYNONYM_GROUPS for noun in group.split()}
_ROLE = re.compile(
    "src|source|from|start|dst|dest|target|^to|end|pay|receiv|follow|parent|child|manag|refer|cit"
)
_ENDPOINT_PREFIXES = (r"src|source|from|start", r"dst|dest|destination|target|tgt|to|end")


def find_endpoint_types(
    table: Table, endpoints: list[str], types: list[str], options: TableOptions
) -> tuple[str, ...] | None:
    """Return the (src, dst) node types, if `meta.yaml`, the options or any name determines them."""
    named = find_types(table.info.name, types) if len(types) > 1 else []
    if table.info.node_types or len(named) > 1:
        return table.info.node_types or (named[0], named[-1])
    if options.edge_kinds:
        return tuple((find_types(t, types) or [normalize_name(t)])[0] for t in options.edge_kinds)
    stems = None if options.columns_by_position else _infer_two_types(table, endpoints, types)
    if stems is None:
        return None
    matches = [(find_types(stem, types) or [stem])[0] for stem in stems]
    if types and not {*matches} & {*types}:
        raise InputError(
            f"{table.name}: {' and '.join(map(quote, endpoints))} look like two kinds of node "
            f"that share ids: name the nodes table nodes_{stems[0]} or nodes_{stems[1]}, or pass "
            f"--edge-kinds {stems[0]} {stems[1]}; if they are one kind, pass that word twice"
        )
    return tuple(matches)


def find_type_columns(table: Table, endpoints: Sequence[str]) -> list[str | None]:
    """Return, for each endpoint, the column that has its node type, such as `src_type`, or None."""
    patterns = (
        rf"({prefix}|{re.escape(name)})[\W_]*(node[\W_]*)?(type|kind|ntype)"
        for prefix, name in zip(_ENDPOINT_PREFIXES, endpoints, strict=True)
    )
    return [next((n for n in table.columns if re.fullmatch(p, n)), None) for p in patterns]


def group_endpoint_rows(
    table: Table, endpoints: Sequence[str], index: int, nodes: NodeGroups
) -> RowsByType:
    """Return the rows of `endpoints[index]` by node type, where `find_endpoint_types` has none."""
    types, column = list(nodes), endpoints[index]
    if len(types) == 1:
        return {types[0]: _ALL_ROWS}
    if type_column := find_type_columns(table, endpoints)[index]:
        return _group_by_column(table, type_column, types, 0)
    if named := find_types(column, types):
        return {named[0]: _ALL_ROWS}
    for name in filter(is_edge_type_name, table.columns):
        if all(len(find_types(c, types)) > 1 for c in read_categories(table, name).categories):
            return _group_by_column(table, name, types, -index)
    contains = _match_types(table, column, nodes)
    ambiguous = np.sum(list(contains.values()), axis=0) > 1
    if ambiguous.any():
        row = int(ambiguous.argmax())
        first, second, *_ = (node_type for node_type in types if contains[node_type][row])
        problem = f"{quote(table.get_text(column)[row])} could be a {first} or a {second}"
        hint = f"like {first}_id, add the columns src_kind and dst_kind, or pass --edge-kinds"
        raise table.make_error(column, row, f"{problem}: name the ends {hint}")
    # An id of no type is assigned to the most frequent type, where it is reported as unknown.
    majority = max(types, key=lambda node_type: contains[node_type].sum())
    contains[majority] |= ~np.any(list(contains.values()), axis=0)
    return {node_type: np.flatnonzero(rows) for node_type, rows in contains.items()}


def group_label_rows(table: Table, column: str, nodes: NodeGroups, is_period: bool) -> RowsByType:
    """Return a labels table's rows by node type. In a period, `nodes` may lack some of its ids."""
    types = list(nodes)
    named = types if len(types) == 1 else find_types(f"{table.info.name} {column}", types)
    if not named:
        for name in table.columns:
            if re.fullmatch(r"(node[\W_]*)?(kind|type|ntype)", name):
                return _group_by_column(table, name, types, 0)
        contains = _match_types(table, column, nodes)
        named = [node_type for node_type, rows in contains.items() if rows.all()]
        if is_period and not named:
            named = [node_type for node_type, rows in contains.items() if rows.any()] or types[:1]
        if len(named) != 1:
            raise InputError(
                f"{table.name}: nothing says which kind of node it labels: name its column of "
                f"ids {' or '.join(f'{node_type}_id' for node_type in types)}"
            )
    return {named[0]: _ALL_ROWS}


def _match_types(table: Table, column: str, nodes: NodeGroups) -> dict[str, np.ndarray]:
    """Return, for each node type, the mask of the rows whose id exists in that type."""
    cells = table.get_text(column)
    return {name: pc.is_in(cells, group.ids).to_numpy().copy() for name, group in nodes.items()}


def _group_by_column(table: Table, column: str, types: list[str], index: int) -> RowsByType:
    """Return the rows by the node type that `column` names. `index` selects among several."""
    cells = read_categories(table, column)
    named = [find_types(text, types) for text in cells.categories]
    codes = np.array([*(types.index(n[index]) if n else -1 for n in named), -1])[cells.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        problem = f"is none of the kinds that have a nodes table ({', '.join(types)})"
        raise table.make_error(column, row, f"{quote(table.get_text(column)[row])} {problem}")
    return {node_type: np.flatnonzero(codes == code) for code, node_type in enumerate(types)}


def _infer_two_types(table: Table, endpoints: list[str], types: list[str]) -> list[str] | None:
    """Return the nouns of endpoints like `user_id` and `merchant_id`, if they are two types."""
    id_spaces = [re.search(r"_id\((.+)\)$", name) for name in endpoints]
    if id_spaces[0] and id_spaces[1] and id_spaces[0][1] != id_spaces[1][1]:
        return [id_spaces[0][1], id_spaces[1][1]]
    stems = [re.sub(r"[\W_]*(id|no|key)$", "", get_base_name(name)) for name in endpoints]
    groups = {_GROUP_BY_NOUN.get(stem.removesuffix("s")) for stem in stems}
    first, second = (table.get_text(name) for name in endpoints)
    if None in groups:
        # Unknown nouns need more evidence: each endpoint must have its own numbering.
        are_ids = all(name.endswith("id") for name in endpoints) and all(map(str.isalpha, stems))
        are_roles = any(map(_ROLE.search, stems)) or stems[0] in stems[1] or stems[1] in stems[0]
        return stems if are_ids and not are_roles and _has_two_id_ranges(first, second) else None
    # One table can hold both, as long as no id is used for both.
    one_table = [*types] == [""] and not count_true(pc.is_in(first, sample_values(second).unique()))
    return None if len(groups) == 1 or one_table else stems


def _has_two_id_ranges(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    """Return whether one column's ids nearly fill 1..n, and the other's overlap and reach 2n."""
    uniques = [first.unique(), second.unique()]
    if min(map(len, uniques)) < 10 or not all(map(is_all_digits, uniques)):
        return False
    small, large = sorted((ids.cast(pa.float64()).to_numpy() for ids in uniques), key=np.max)
    return bool(len(small) >= 0.9 * small.max() and large.min() <= small.max() <= large.max() / 2)
