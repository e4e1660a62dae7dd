"""Edge columns are aggregated into node features, and free text is distinguished from names."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from subpool_dgl.data.io.tables.features import is_free_text
from subpool_dgl.data.loading import from_tables
from subpool_dgl.data.table_options import TableOptions
from subpool_dgl.errors import InputError

RNG = np.random.default_rng(0)
NODES = pd.DataFrame({"id": range(30), "x": RNG.normal(size=30)})
EDGES = pd.DataFrame(RNG.integers(0, 28, (90, 2)), columns=["from", "to"])
EDGES["amount"] = np.where(RNG.random(90) < 0.2, np.nan, RNG.normal(5, 9, 90))


def test_aggregates_match_pandas_in_any_row_order():
    data = from_tables(NODES, EDGES)
    assert data.columns.shape == (30, 1 + 12)
    for direction, endpoint in {"out": "from", "in": "to"}.items():
        groups = EDGES.groupby(endpoint)["amount"]
        expected = {"mean": groups.mean(), "least": groups.min(), "most": groups.max()}
        expected |= {"spread": groups.std(ddof=0)}
        expected |= {"sum": groups.sum().reindex(range(30), fill_value=0)}
        for statistic, values in expected.items():
            actual = data.columns[f"amount {statistic} {direction}"]
            np.testing.assert_allclose(actual, values.reindex(range(30)))
    np.testing.assert_array_equal(data.graph.edata["amount"], EDGES["amount"].astype("float32"))
    assert from_tables(NODES, EDGES.sample(frac=1, random_state=0)).columns.equals(data.columns)


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("tx_id", RNG.integers(0, 9, 90), "named like an id"),
        ("TransactionID", RNG.integers(0, 9, 90), "named like an id"),
        ("time", RNG.integers(0, 9, 90), "named like a time"),
        ("created_at", RNG.integers(0, 9, 90), "named like a time"),
        ("c", RNG.permutation(90) + 500, "looks like an id"),
        ("c", RNG.integers(10**15, 9 * 10**15, 90), "looks like an id"),
        ("c", RNG.uniform(1.3e9, 1.7e9, 90), "looks like a time"),
        ("c", RNG.integers(1.6e12, 1.7e12, 90), "looks like a time"),
        ("c", 20260101 + RNG.integers(0, 28, 90), "looks like a time"),
        ("c", pd.date_range("2026", periods=90), "not numbers"),
        ("label", RNG.integers(0, 2, 90), "not summarised"),
        ("paid", RNG.integers(0, 10**6, 90), "summarised at each node"),
        ("amount_per_day", np.arange(90), "summarised at each node"),
    ],
)
def test_only_quantities_are_summarised(name, values, note):
    data = from_tables(NODES, EDGES.assign(**{name: values}))
    assert any(repr(name.lower()) in line and note in line for line in data.notes)
    assert (f"{name} sum in" in data.columns) == note.startswith("summarised")


def test_columns_and_summaries_can_be_named_or_turned_off():
    edges = EDGES.assign(time=3)
    data = from_tables(NODES, edges, edge_features="time", edge_summaries="most")
    assert list(data.columns) == ["time most in", "time most out", "x"]
    data = from_tables(NODES, edges, edge_summaries="none")
    assert (list(data.columns), list(data.graph.edata)) == (["x"], ["amount"])


@pytest.mark.parametrize(
    ("edge_features", "columns"),
    [
        ([], ["x"]),
        (["amount"], ["amount sum in", "amount sum out", "edge count in", "edge count out", "x"]),
        ([], ["edge count in", "time spread out"]),
    ],
)
def test_the_next_graph_gets_the_summaries_that_the_model_has(edge_features, columns):
    options = TableOptions(edge_features=edge_features).restrict_to_features(columns, [])
    edges = EDGES.assign(time=3, fee=["1"] * 89 + ["free"])
    assert list(from_tables(NODES, edges, **asdict(options)).columns) == columns
    with pytest.raises(InputError, match="'fee', data row 90: 'free' is not a plain number"):
        from_tables(NODES, edges)


def test_a_node_column_is_not_replaced_by_a_summary():
    data = from_tables(NODES.assign(**{"edge count in": 0.5}), EDGES)
    assert set(data.columns["edge count in"]) == {0.5}


@pytest.mark.parametrize(
    ("pattern", "is_free"),
    [
        ("we study how {} spreads in networks", True),
        ("paid rent {}", True),
        ("A Study Of {} In Very Large Networks", True),
        ("Maria de {}", False),
        ("Anna Lee {}", False),
        ("12 {} Street, New York", False),
        ("{}@mail.example.org", False),
        ("the same words in every cell", False),
    ],
)
def test_free_text(pattern, is_free):
    cells = [pattern.format(f"K{a}{b}") for a in "abcdef" for b in "ghijk"]
    assert is_free_text(pd.Series(cells, dtype="category")) == is_free
    data = from_tables(NODES.assign(about=cells), EDGES)
    assert any("'about': free text" in note for note in data.notes) == is_free
