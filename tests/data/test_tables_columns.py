"""Column roles are inferred from names and values, and labels that are not classes raise."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from subpool_dgl.data.columns import add_model_columns
from subpool_dgl.data.io.tables.writing import write_table
from subpool_dgl.data.loading import from_tables, load
from subpool_dgl.data.table_options import TableOptions
from subpool_dgl.errors import InputError
from tests.data.test_tables_forms import list_id_pairs, write_graph

NODES = "id,x,label\n0,0.5,p\n1,1.5,q\n2,2.5,p\n"
EDGES = "src,dst\n2,0\n1,2\n"
PAIRS = [("1", "2"), ("2", "0")]
RING = pd.DataFrame({"src": range(30), "dst": np.roll(range(30), 1)})


@pytest.fixture
def load_csv(tmp_path):
    return lambda nodes=NODES, edges=EDGES, **options: load(
        write_graph(tmp_path, nodes, edges), **options
    )


def load_ring(options=None, **columns):
    return from_tables(pd.DataFrame({"id": range(30), **columns}), RING, **options or {})


@pytest.mark.parametrize(
    "edges",
    [
        "src,etype,dst\n2,0,0\n1,0,2\n",
        "Target,Source\n0,2\n2,1\n",
        "id,to_node_id,from_node_id\n0,0,2\n1,2,1\n",
        "time,a,b\n0,2,0\n1,1,2\n",
        "a,b,from,to\n2,0,2020-01-01,2021-01-01\n1,2,2020-01-01,2021-01-01\n",
        ":TYPE,:END_ID(P),:START_ID(P)\nKNOWS,0,2\nKNOWS,2,1\n",
        "~id,~label,~from,~to\n0,knows,2,0\n1,knows,1,2\n",
        "src,dst\n2.0,0\n1.0,2.00\n",
        "2.000000000000000000e+00 0.000000000000000000e+00\n"
        "1.000000000000000000e+00 2.000000000000000000e+00\n",
        "2 0 {}\n1 2 {'note': 'a, b'}\n",
    ],
)
def test_endpoint_columns_are_inferred(load_csv, edges):
    data = load_csv(edges=edges)
    assert (list_id_pairs(data), list(data.columns)) == (PAIRS, ["x"])


def test_a_networkx_edge_list_keeps_numeric_attributes(load_csv):
    data = load_csv(edges="2 0 {'weight': 1.5, 'via': 'a b'}\n1 2 {'weight': 2}\n")
    assert data.graph.edata["weight"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    "nodes",
    [
        "label,x,node_id\np,0.5,0\nq,1.5,1\np,2.5,2\n",
        "x,label:string,person:ID(P)\n0.5,p,0\n1.5,q,1\n2.5,p,2\n",
        "x,label,~id\n0.5,p,0\n1.5,q,1\n2.5,p,2\n",
        "x,label,account\n2.5,p,2\n0.5,p,0\n1.5,q,1\n",
        "account,id,x,label\n0,70,0.5,p\n1,80,1.5,q\n2,90,2.5,p\n",
        "id,x,label\n0.0,0.5,p\n1.0,1.5,q\n2.0,2.5,p\n",
        "x,label\n0.5,p\n1.5,q\n2.5,p\n",
        ",x,label\n2,2.5,p\n0,0.5,p\n1,1.5,q\n",
    ],
)
def test_the_id_column_is_inferred(load_csv, nodes):
    data = load_csv(nodes)
    assert (list_id_pairs(data), list(data.columns), data.class_names) == (PAIRS, ["x"], ("p", "q"))
    x_by_id = dict(zip(data.node_ids, data.columns["x"], strict=True))
    assert x_by_id == {"0": 0.5, "1": 1.5, "2": 2.5}


def test_row_numbers_can_be_asked_for_and_may_count_from_one(load_csv):
    nodes = "income\n70\n90\n80\n"
    with pytest.raises(InputError, match="--id-column 'row number'"):
        load_csv(nodes)
    assert list_id_pairs(load_csv(nodes, id_column="row number")) == PAIRS
    assert list(load_csv(nodes, "a,b\n1,3\n", id_column="row number").node_ids) == ["1", "2", "3"]


def test_an_older_models_options_read_columns_by_position(load_csv):
    stored = asdict(TableOptions())
    assert TableOptions.from_stored(stored) == TableOptions()
    del stored["columns_by_position"]
    options = asdict(TableOptions.from_stored(stored).restrict_to_features(["x"], []))
    assert list_id_pairs(load_csv(edges="dst,src\n2,0\n1,2\n", **options)) == PAIRS


def test_a_first_row_of_0_1_is_noted_and_can_be_read_either_way(load_csv):
    edges = "0,1\n2,0\n1,2\n"
    data = load_csv(edges=edges)
    assert len(list_id_pairs(data)) == 3
    assert any("read as an edge: --edge-header yes" in note for note in data.notes)
    assert list_id_pairs(load_csv(edges=edges, edge_header="yes")) == PAIRS


@pytest.mark.parametrize("form", ["{},{}", "{}, {}", "[{}, {}]", "{};{}", "{} {}", "[ {}   {}]"])
@pytest.mark.parametrize("separator", ",\t")
def test_a_vector_in_a_cell_is_numbers(load_csv, form, separator):
    cells = [form.format(-1.5, 2), None, form.format("3e2", 0.25)]
    data = load_csv(pd.DataFrame({"id": range(3), "v": cells}).to_csv(sep=separator, index=False))
    assert list(data.columns) == ["v[0]", "v[1]"]
    np.testing.assert_array_equal(data.columns, [[-1.5, 2], [np.nan] * 2, [300, 0.25]])


def test_a_list_column_keeps_order_and_gets_one_note(tmp_path):
    matrix = np.random.default_rng(0).random((30, 12), np.float32)
    pd.DataFrame({"id": range(30), "v": list(matrix)}).to_parquet(tmp_path / "nodes.parquet")
    RING.to_parquet(tmp_path / "edges.parquet")
    data = load(tmp_path)
    np.testing.assert_array_equal(data.graph.ndata["feat"], matrix)
    assert sum("'v" in note for note in data.notes) == 1
    again = load(tmp_path, **asdict(TableOptions().restrict_to_features(list(data.columns), [])))
    assert again.columns.equals(data.columns)


def test_tabs_separate_where_cells_hold_commas(load_csv):
    data = load_csv("id\tv\tlabel\n0\t0,1,0\tp\n1\t1,1,0\tq\n2\t0,0,1\tp\n")
    assert data.graph.ndata["feat"].tolist() == [[0, 1, 0], [1, 1, 0], [0, 0, 1]]


def list_masks(data):
    return [
        data.graph.ndata[f"{p}_mask"].nonzero()[:, 0].tolist() for p in ("train", "val", "test")
    ]


def test_masks_are_the_split(load_csv):
    data = load_csv("id,Train_Mask,valid_mask,test_mask\n0,True,0,0\n1,False,1,0\n2,False,0,1\n")
    assert (list_masks(data), data.columns) == ([[0], [1], [2]], None)


@pytest.mark.parametrize(
    ("splits", "expected"),
    [(("train", "test"), [[0, 2], [], [1]]), (("train", "val"), [[0], [1], [2]])],
)
def test_a_label_with_a_missing_split_is_assigned_one(load_csv, splits, expected):
    data = load_csv("id,label,split\n0,p,{}\n1,q,{}\n2,p,\n".format(*splits))
    assert list_masks(data) == expected
    assert any("1 labels have a blank split" in note for note in data.notes)


def test_identifier_columns_are_omitted_unless_a_model_has_them():
    names = [f"user{number}" for number in range(30)]
    data = load_ring(account_id=np.arange(30) * 7919, who=names, x=range(30), shop_id=[1, 2] * 15)
    assert list(data.columns) == ["shop_id", "x"]
    assert sum("a second id or a name" in note for note in data.notes) == 2
    assert list(add_model_columns(data, ["who", "x"], ["who"]).columns["who"]) == names
    assert list(load_ring({"feature_columns": ["account_id"]}, account_id=range(30)).columns) == [
        "account_id"
    ]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y", None],
)
def test_dates_are_ages_in_days(form):
    dates = pd.date_range("2025-12-20", periods=30)
    data = load_ring(opened=dates.strftime(form) if form else dates)
    assert list(data.columns["opened"]) == list(range(29, -1, -1))
    assert add_model_columns(data, ["opened"], ["opened"]).columns["opened"].dtype == "category"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": np.linspace(0, 1, 15).repeat(2)}, "continuous.*bin them"),
        ({"label": np.arange(30) * 13}, "continuous.*bin them"),
        ({"label": [f"Person {number}" for number in range(30)]}, "these are names"),
        ({"label": ["a", "b", "a|b"] * 10}, "one label per node"),
        ({"label": ["a, b", "b, a", "c"] * 10}, "one label per node"),
        ({"label": [["a"], ["a", "b"]] * 15}, "one label per node"),
        ({"label": ["1", "\N{MINUS SIGN}1"] * 15}, "looks like a missing label"),
        ({"on": ["01/02/2024", "03/04/2024"] * 15}, "the day or the month first"),
        ({"on": ["2024-01-02"] * 29 + ["never"]}, "row 30: 'never' is not a date"),
        ({"v": ["1;2"] * 29 + ["1;2;3"]}, "row 30: the vector has 3 numbers"),
        ({"v": ["[1, 2]"] * 29 + ["[1, two]"]}, "row 30: 'two' is not a plain number"),
        ({"train_mask": True, "test_mask": [True, False] * 15}, "also in train"),
    ],
)
def test_invalid_columns_raise(columns, message):
    with pytest.raises(InputError, match=message):
        load_ring(**columns)


@pytest.mark.parametrize(
    "labels",
    [["Arts, Culture", "Sport", "C++"] * 10, [0.5, 1, 1.5] * 10, [*"abcdefghijkl", *[None] * 18]],
)
def test_unusual_classes_are_classes(labels):
    assert len(load_ring(label=labels).class_names) == len({*labels} - {None})


@pytest.mark.parametrize("header", [False, True])
def test_an_adjacency_matrix_raises(load_csv, header):
    matrix = pd.DataFrame(np.eye(3, k=1, dtype=int)).to_csv(header=header, index=header)
    with pytest.raises(InputError, match="adjacency matrix"):
        load_csv(edges=matrix)


def test_a_nodes_table_without_a_header_raises(load_csv):
    with pytest.raises(InputError, match="needs a header"):
        load_csv("p0\t0\t1\t0\tC1\np1\t1\t1\t0\tC2\n")


@pytest.mark.parametrize("unknown_nodes", ["error", "add"])
def test_adding_nodes_is_not_suggested_if_no_edge_matches(load_csv, unknown_nodes):
    with pytest.raises(InputError, match="no edge joins two of its ids") as caught:
        load_csv(edges="src,dst\nn0,n1\n", unknown_nodes=unknown_nodes)
    assert "add" not in str(caught.value).rpartition("no edge")[2]


def test_a_written_table_reads_back_with_the_same_ids(tmp_path):
    ids = ["=1+1", "'=1+1", "-5", "'-5", "@a", "O'Brien", "'quoted'", "+44 20"]
    edges = pd.DataFrame({"a": ids, "b": ids[::-1]})
    write_table(pd.DataFrame({"id": ids, "label": ["=p", "q"] * 4}), tmp_path / "nodes.csv")
    for save in (write_table, lambda frame, path: frame.to_csv(path, index=False)):
        save(edges, tmp_path / "edges.csv")
        data = load(tmp_path)
        assert (list(data.node_ids), data.class_names) == (ids, ("=p", "q"))
        assert list_id_pairs(data) == sorted(zip(ids, ids[::-1], strict=True))


def test_two_spellings_of_a_category_are_noted():
    assert any("'ROME' and 'Rome'" in note for note in load_ring(city=["Rome", "ROME"] * 15).notes)
