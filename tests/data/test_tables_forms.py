"""Variants of a file (separators, encodings, titles) give the same graph as the clean file."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subpool_dgl.data.loading import from_tables, load
from subpool_dgl.data.ordering import sort_by_id

NODES = """\
id,age,city,vip,label
007,31.5,São Paulo,True,1
7,,Rome,False,0
b,45,,True,
c,-2,Rome,False,1
"""
EDGES = "from,to,amount\n007,7,10.5\nb,7,2\nc,b,4\n"


def write_graph(directory, nodes=NODES, edges=EDGES):
    directory.mkdir(exist_ok=True)
    (directory / "nodes.csv").write_bytes(nodes.encode())
    (directory / "edges.csv").write_bytes(edges.encode())
    return directory


def parse_frame(text, **options):
    return pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(["id", "from", "to"], str), **options)


def list_id_pairs(data):
    src, dst = (data.node_ids[ids.numpy()] for ids in data.graph.edges())
    return sorted(zip(src, dst, strict=True))


def assert_clean(data):
    data = sort_by_id(data)
    assert list(data.node_ids) == ["007", "7", "b", "c"]
    assert data.class_names == ("0", "1")
    assert data.graph.ndata["label"].tolist() == [1, 0, -1, 1]
    assert [name for name in data.columns if " " not in name] == ["age", "city", "vip"]
    np.testing.assert_array_equal(data.columns["age"], [31.5, np.nan, 45, -2])
    assert list(data.columns["city"].cat.categories) == ["Rome", "São Paulo"]
    assert list(data.columns["city"].cat.codes) == [1, 0, -1, 0]
    numbers = data.columns.drop(columns="city").fillna(0)
    np.testing.assert_allclose(data.graph.ndata["feat"], numbers)
    assert list(numbers["vip"]) == [1, 0, 1, 0]
    if "amount" in data.graph.edata:
        assert list(numbers["amount sum in"]) == [0, 12.5, 4, 0]
    assert list_id_pairs(data) == [("007", "7"), ("b", "7"), ("c", "b")]


def map_lines(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


def map_header(transform):
    return lambda text: transform(text[: text.index("\n")]) + text[text.index("\n") :]


def reverse_rows(text):
    first, *rows = text.splitlines(keepends=True)
    return first + "".join(reversed(rows))


FORMS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": str.rstrip,
    "quotes": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "empty rows": map_lines(lambda line: f"\n{line}\n  \n" + "," * line.count(",")),
    "title": lambda text: "Monthly export\n\n" + text,
    "title with a comma": lambda text: "Export, März\n" + text,
    "padded title": map_header(lambda line: "Export" + "," * line.count(",") + "\n" + line),
    "comments": lambda text: "\ufeff# made by a, b, c\r\n#\n#x;y\n" + text,
    "header case": map_header(str.upper),
    "header spaces": map_header(lambda line: f" {line.replace(',', ' , ')} "),
    "spaces after separators": lambda text: text.replace(",", ", "),
    "trailing separator": map_lines(lambda line: line + ","),
    "reversed rows": reverse_rows,
    "separate accents": lambda text: text.replace("ã", "a\u0303"),
    "missing markers": lambda text: text.replace("7,,", "7,NA,"),
    "unicode minus": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "signs and exponents": lambda text: text.replace(",45,", ",+4.5E1,"),
    "saved by pandas": lambda text: parse_frame(text).to_csv(),
    "saved by pandas twice": lambda text: parse_frame(parse_frame(text).to_csv()).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_form(tmp_path, form):
    assert_clean(load(write_graph(tmp_path, FORMS[form](NODES), FORMS[form](EDGES))))


@pytest.mark.parametrize(
    "edges",
    [
        "# Directed graph: a, b\n# FromNodeId\tToNodeId\n007\t7\nb\t7\nc\tb\n",
        "# Nodes: 4\n007 7\nb 7\nc b\n",
        "\ufeff007   7 \n  b   7\n\n  c   b\n",
        '"from" "to"\n"007" "7"\n"b" "7"\n"c" "b"\n',
        "\ufeff007,7\nb,7\nc,b\n",
        "007 7 1.5\nb 7 2\nc b 3\n",
    ],
)
def test_edge_lists(tmp_path, edges):
    assert_clean(load(write_graph(tmp_path, edges=edges)))


@pytest.mark.parametrize("suffix", ["csv.gz", "TSV.GZ", "txt", "parquet"])
def test_file_suffixes(tmp_path, suffix):
    for name, text in {"Nodes": NODES, "edges": EDGES}.items():
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "parquet":
            parse_frame(text).to_parquet(path)
        else:
            pack = bytes if suffix == "txt" else gzip.compress
            path.write_bytes(pack(text.encode()))
    assert_clean(load(tmp_path))


@pytest.mark.parametrize(
    "transform", [lambda f: f, lambda f: f.iloc[[2, 0, 3, 1]], lambda f: f.set_index("id")]
)
def test_a_named_index_is_data_and_an_unnamed_one_is_not(tmp_path, transform):
    nodes = transform(parse_frame(NODES))
    assert_clean(from_tables(nodes, parse_frame(EDGES)))
    nodes.to_parquet(tmp_path / "nodes.parquet")
    parse_frame(EDGES).to_parquet(tmp_path / "edges.parquet")
    assert_clean(load(tmp_path))


def test_nullable_and_mixed_frames():
    nodes = parse_frame(NODES).convert_dtypes()
    nodes["id"] = pd.Series(["007", 7, "b", "c"], dtype=object)
    nodes["city"] = nodes["city"].astype("category")
    before = nodes.copy()
    assert_clean(from_tables(nodes, parse_frame(EDGES).astype("category")))
    pd.testing.assert_frame_equal(nodes, before)


def test_a_path_is_never_a_pattern(tmp_path):
    write_graph(tmp_path / "a1", "id,label\nx,1\n", "a,b\nx,x\n")
    assert_clean(load(write_graph(tmp_path / "a[1]")))
    assert_clean(load(write_graph(tmp_path / "it's *")))


def test_integer_ids_sort_numerically_and_match_floats():
    data = from_tables(pd.DataFrame({"id": [10, 2, 1]}), pd.DataFrame({"a": [10.0], "b": [2]}))
    assert list(sort_by_id(data).node_ids) == ["1", "2", "10"]
    assert list_id_pairs(data) == [("10", "2")]
    assert data.columns is None and "feat" not in data.graph.ndata
    assert data.graph.ndata["label"].tolist() == [-1] * 3


def test_ids_can_be_hashtags_or_look_missing(tmp_path):
    data = load(write_graph(tmp_path, "id,x\n#a,1\n#b,2\nNA,3\n", "# tags\n#a #b\n#b NA\n"))
    assert list_id_pairs(data) == [("#a", "#b"), ("#b", "NA")]


def test_edge_columns_disambiguate_a_header_of_node_ids(tmp_path):
    write_graph(tmp_path, "word\nfrom\nto\nthe end\n", "from,to\nto,the end\n")
    assert len(list_id_pairs(load(tmp_path))) == 2
    assert list_id_pairs(load(tmp_path, edge_columns=["to", "from"])) == [("the end", "to")]


def test_a_header_only_edges_table_has_no_edges(tmp_path):
    data = load(write_graph(tmp_path, edges="from,to,w\n"), edge_features="w")
    assert data.graph.num_edges() == 0
    assert list(data.columns["w sum in"]) == [0] * 4


@settings(max_examples=30)
@given(
    st.lists(st.text('ab,;|\t"\n #', min_size=1).map(lambda s: f"x{s}x"), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_separators_inside_text(tmp_path, texts, separator):
    nodes = pd.DataFrame({"id": range(len(texts)), "note": texts, "label": "ok"})
    write_graph(tmp_path, nodes.to_csv(index=False, sep=separator), "0 0\n")
    assert list(load(tmp_path).columns["note"]) == texts
