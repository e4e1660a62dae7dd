"""Merges the labels and splits of all tables into per-node arrays."""

import numpy as np
import pandas as pd

from ....errors import InputError
from ...columns import map_codes
from ...container import AUDIT_KEY, EARLIER_LABEL_KEY, MASK_KEYS
from .directory import TableSet
from .label_table import UNDATED_NOTE, LabelRecords
from .nodes import NodeGroups
from .normalization import quote
from .splits import UNASSIGNED, assign_missing_splits
from .table import Table


def merge_labels(
    tables: TableSet[Table], nodes: NodeGroups, label_tables: list[LabelRecords], node_count: int
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Return the arrays for `ndata` by key, and the class names.

    The `node` column of `label_tables` has global node indices. A later label replaces an earlier
    one, and any other conflict raises InputError.
    """
    labeled = [(group, group.labels) for group in nodes.values() if group.labels is not None]
    class_sets = [set(labels.categories) for _, labels in labeled if len(labels.categories)]
    if len(class_sets) > 1 and not set.intersection(*class_sets):
        raise InputError(
            f"{tables.name}: several kinds of node have labels, with no class in common: keep "
            "those of one kind, and leave the others out with --ignore-column KIND.label"
        )
    if class_sets and tables.period is not None:
        tables.notes.append(f"{tables.name}: of the nodes table, {UNDATED_NOTE}")
    class_sets += [set(records.classes) for records in label_tables]
    classes = pd.Index(sorted(set().union(*class_sets)), object)

    # Row 0 holds the labels of the period, and row 1 those from before it.
    labels, times = np.full((2, node_count), -1), np.full((2, node_count), np.nan)
    audit, split = np.full(node_count, -1, np.int8), np.full(node_count, UNASSIGNED)
    for group, cells in labeled:
        labels[0, group.rows] = map_codes(classes.get_indexer(cells.categories), cells.codes)
    for group in nodes.values():
        if group.split is not None:
            split[group.rows] = group.split
    for records in label_tables:
        rows = records.rows
        index = rows["is_earlier"].to_numpy(int), rows["node"].to_numpy()
        new, time = classes.get_indexer(records.classes)[rows["label"]], rows["time"].to_numpy()
        old, is_stale, is_newer = labels[index], time < times[index], time > times[index]
        if (conflicts := (old >= 0) & (old != new) & ~is_stale & ~is_newer).any():
            row, other = int(rows.index[conflicts.argmax()]), classes[old[conflicts.argmax()]]
            table, column = records.ids.table, records.ids.column
            problem = f"{quote(table.get_text(column)[row])} is {quote(other)} in another table"
            raise table.make_error(column, row, f"{problem}: keep one")
        labels[index], times[index] = np.where(is_stale, old, new), np.fmax(time, times[index])
        current = rows[~is_stale & ~rows["is_earlier"]]
        audit[current["node"]] = current["audit"]
        assigned = current[current["split"] != UNASSIGNED]
        split[assigned["node"]] = assigned["split"]

    arrays = {"label": labels[0].copy()}
    if tables.period is not None:
        arrays[EARLIER_LABEL_KEY] = labels[1].copy()
        if earlier := (labels[1] >= 0).sum():
            tables.notes.append(
                f"{tables.name}: {earlier:,} nodes have a label from before the period, which is "
                "evidence about their neighbours, and is not scored"
            )
    if (audit >= 0).any():
        arrays[AUDIT_KEY] = audit
    if (split != UNASSIGNED).any():
        notes = assign_missing_splits(split, labels[0] >= 0)
        tables.notes += [f"{tables.name}: {note}" for note in notes]
        arrays |= {mask: split == code for code, mask in enumerate(MASK_KEYS)}
    return arrays, tuple(classes)
