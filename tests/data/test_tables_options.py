"""The table options, and the one-line errors for invalid or ambiguous input."""

import gzip
import itertools
import json
from dataclasses import asdict

import pandas as pd
import pytest
import torch

from subpool_dgl.data.loading import from_tables, load
from subpool_dgl.data.ordering import sort_by_id
from subpool_dgl.data.table_options import TableOptions
from subpool_dgl.errors import InputError

NODES = "id,x,label\na,1,ok\nb,2,bad\nc,3,\n"
EDGES = "from,to,amount\na,b,10\nb,c,5\n"


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(nodes=NODES, edges=EDGES, **options):
        for name, text in {"nodes": nodes, "edges": edges}.items():
            (tmp_path / f"{name}.csv").write_bytes(text.encode(errors="surrogateescape"))
        return load(tmp_path, **options)

    return load_csv


NODE_ERRORS = {
    NODES + "a,4,ok\n": "'id', data row 4: the id 'a' repeats row 1",
    NODES + ",4,ok\n": "'id', data row 4: the id is blank",
    NODES + "d,-Inf,ok\n": "'x', data row 4: '-inf' is infinite",
    NODES + "d,1e999,ok\n": "'x', data row 4: .* is infinite",
    NODES + "d,twelve,ok\n": "'x', data row 4: 'twelve' is not a plain number.*--categorical",
    NODES + 'd,"1\n2",ok\n': "'x', data row 4",
    NODES + "d,4,ok,extra\n": "data row 4, 'd,4,ok,extra', has 4 cells",
    NODES + "d,4\n": "data row 4, 'd,4', has 2 cells",
    NODES + 'd,4,"ok\ne,5,ok\n': "data row 4 opens a quote",
    NODES + "d,4,-1.0\n": "'label', data row 4: '-1' .*--unlabelled.*--keep-class",
    NODES + "d,4,Unknown\n": "'Unknown' looks like a missing label",
    NODES + "d,4,OK\n": "'ok' looks like another spelling of 'OK'",
    NODES + "d,4,ok.\n": "'ok.' looks like another spelling of 'ok'",
    NODES + "Total,6,\n": "'Total', is in no edge and looks like a row of totals",
    NODES + "d,4,caf\udce9\n": "UTF-8",
    "id,x\na,$1\nb,$2\nc,$3\n": "'x', data row 1: '.1' is not a plain number",
    "id;x\na;1,234\nb;2,500\nc;3\n": "'x', data row 1: '1,234' is not a plain number",
    "id,split\na,train\nb,later\nc,\n": "'split', data row 2: 'later' is not train, val or test",
    "id,x,X\na,1,2\n": "two columns are named 'x'",
    "id,,label\na,1,ok\n": "column 2 has values but no name",
    "id,x,label\n,EUR,\na,1,ok\nb,2,ok\nc,3,ok\n": "data row 1 looks like a row of units",
    "id,x\n-,kg\na,1\nb,2\nc,3\n": "data row 1 looks like a row of units",
    NODES + ",6,\n": "data row 4 looks like a row of totals",
    "# id,x\na,1.5\nb,2\n": "line 2.*needs a header",
    "": "empty",
}
EDGE_ERRORS = {
    EDGES + "c,z,1\n": r"'to', data row 3: 'z' is not a node.*--unknown-nodes drop\|add",
    "a z\na b\n": "'2', data row 1: 'z' is not a node",
    "from,to\nA,B\n": "no edge joins two of its ids .they look like 'a'",
    EDGES + "c,,1\n": "'to', data row 3: the end is blank",
    "a b\nb c d\nc a\n": "line 2",
    EDGES + "Total,,15\n": "data row 3 looks like a row of totals",
    "from\na\n": "two ends",
    "from to\nc a b\na b c\n": "'from to' has fewer cells",
    "\n": "empty",
}


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [("nodes", *case) for case in NODE_ERRORS.items()]
    + [("edges", *case) for case in EDGE_ERRORS.items()],
)
def test_invalid_tables_raise_a_one_line_error(load_csv, table, text, message):
    with pytest.raises(InputError, match=f"{table}.csv: .*{message}") as caught:
        load_csv(**{table: text})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "option", ["id_column", "label_column", "ignore_columns", "categorical", "edge_features"]
)
def test_an_unknown_column_in_an_option_raises(load_csv, option):
    with pytest.raises(InputError, match=r"no column 'typo' \(--.*it has"):
        load_csv(**{option: "typo"})


@pytest.mark.parametrize(
    ("name", "content"),
    [("nodes.parquet", b"PAR1"), ("nodes.csv.gz", gzip.compress(NODES.encode())[:-9])],
    ids=["parquet", "gzip"],
)
def test_a_truncated_file_raises(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "edges.csv").write_text(EDGES)
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        load(tmp_path)


def test_frames_are_checked_too():
    edges = pd.DataFrame({"a": [1], "b": [1]})
    with pytest.raises(InputError, match=r"'x', data row 1: 'inf' is infinite"):
        from_tables(pd.DataFrame({"id": [1], "x": [float("inf")]}), edges)
    with pytest.raises(InputError, match=r"'x' holds list.*--ignore-column"):
        from_tables(pd.DataFrame({"id": [1], "x": [["p", "q"]]}), edges)
    with pytest.raises(InputError, match="no nodes"):
        from_tables(pd.DataFrame({"id": []}), edges[:0])
    with pytest.raises(InputError, match="10,001 classes, and the limit is 10,000"):
        from_tables(
            pd.DataFrame({"id": range(10_001), "label": range(10_001)}), edges, categorical="label"
        )


def test_columns_take_their_roles_and_each_is_noted(load_csv):
    data = load_csv(
        ",Y,zip,Key,leak,Split,code\n0,1,10,a,1,Train,007\n1,0,20,b,0,valid,12\n2,,10,c,1,,\n",
        "when,to,from\n5,a,b\n",
        id_column="key",
        label_column="y",
        categorical="ZIP",
        ignore_columns="Leak",
        edge_columns=["from", "to"],
    )
    assert {name: list(cells.cat.categories) for name, cells in data.columns.items()} == {
        "code": ["007", "12"],
        "zip": ["10", "20"],
    }
    assert {name: values.tolist() for name, values in data.graph.ndata.items()} == {
        "label": [1, 0, -1],
        "train_mask": [True, False, False],
        "val_mask": [False, True, False],
        "test_mask": [False, False, False],
    }
    assert data.graph.ndata["label"].dtype == torch.int64
    assert [end.tolist() for end in data.graph.edges()] == [[1], [0]]
    assert len(data.notes) == 7 + 3
    assert "'leak': ignored" in data.notes[4] and "'when': ignored" in data.notes[9]


def test_options_disambiguate_a_missing_label_marker(load_csv):
    nodes = "id,label\na,-1.0\nb,1.0\nc,1\n"
    assert load_csv(nodes, unlabelled=-1).graph.ndata["label"].tolist() == [-1, 0, 0]
    assert load_csv(nodes, keep_classes="-1").class_names == ("-1", "1")


def test_unknown_nodes_are_dropped_or_added(load_csv):
    edges = EDGES + "aa,c,7\n"
    dropped = load_csv(edges=edges, unknown_nodes="drop", edge_features="amount")
    assert dropped.graph.num_edges() == 2
    assert list(dropped.columns["amount sum in"]) == [0, 10, 5]
    added = sort_by_id(load_csv(edges=edges, unknown_nodes="add"))
    assert list(added.node_ids) == ["a", "aa", "b", "c"]
    assert [end.tolist() for end in added.graph.edges()] == [[0, 2, 1], [2, 3, 3]]
    assert added.graph.ndata["label"].tolist() == [1, -1, 0, -1]
    assert list(added.columns["x"].isna()) == [False, True, False, False]


def test_a_first_edge_between_unknown_numbers_is_not_a_header(load_csv):
    assert load_csv("id\n1\n2\n", "8 9\n1 2\n", unknown_nodes="add").graph.num_edges() == 2


@pytest.mark.parametrize("directed", [False, True])
def test_edge_features_separate_in_and_out_edges(load_csv, directed):
    data = load_csv(
        edges=EDGES + "b,a,10\nb,c,\n", edge_summaries=["count", "sum"], directed=directed
    )
    assert data.columns.drop(columns="x").to_dict("list") == {
        "amount sum in": [10, 10, 5],
        "amount sum out": [10, 15, 0],
        "edge count in": [1, 1, 2],
        "edge count out": [1, 3, 0],
    }


def test_edge_sums_do_not_depend_on_the_row_order(load_csv):
    rows = ["a,b,1e16\n", "a,c,1\n", "a,b,-1e16\n", "a,c,0.1\n"]
    sums = {
        load_csv(edges="".join(order), edge_features="3").columns["3 sum out"][0]
        for order in itertools.permutations(rows)
    }
    assert len(sums) == 1


def test_invalid_edge_features_raise(load_csv):
    with pytest.raises(InputError, match=r"'to' would be an end .*--edge-columns"):
        load_csv(edge_features="to")
    with pytest.raises(InputError, match=r"edges.csv: column 'amount', data row 3: 'lots'"):
        load_csv(edges=EDGES + "a,c,lots\n", edge_features="amount")
    with pytest.raises(InputError, match="'amount sum out' is infinite at node 'a'"):
        load_csv(edges=EDGES + "a,c,1e308\na,b,1e308\n", edge_features="amount")


def test_the_next_graph_needs_only_the_features(load_csv):
    options = TableOptions(label_column="y", ignore_columns="leak", categorical="gone")
    options = options.restrict_to_features(["absent", "code"], ["code"])
    data = load_csv("id,code,extra\na,1.50,inf\nb,2,1\nc,3,2\n", **asdict(options))
    assert data.columns.to_dict("list") == {"code": ["1.50", "2", "3"]}
    assert data.class_names == ()


def test_options_round_trip_through_json():
    options = TableOptions(edge_columns=["a", "b"], unlabelled="none", feature_columns=[])
    assert options.unlabelled == ("none",)
    assert TableOptions(**json.loads(json.dumps(asdict(options)))) == options


@pytest.mark.parametrize(
    "options",
    [{"edge_columns": "ab"}, {"unknown_nodes": "skip"}, {"unlabelled": "x", "keep_classes": "x"}],
)
def test_bad_options(options):
    with pytest.raises(InputError):
        TableOptions(**options)
