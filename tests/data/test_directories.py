"""Directories with other tables than `nodes` and `edges`, and with several node types."""

from dataclasses import asdict

import numpy as np
import pytest

from subpool_dgl.data.loading import list_input_files, load, load_transfer
from subpool_dgl.data.ordering import sort_by_id
from subpool_dgl.errors import InputError
from tests.data.test_tables_forms import list_id_pairs

USERS = "id,age,label\n2,50,bad\n1,40,ok\n"
MERCHANTS = "merchant_id,age,city\n1,3,Rome\n3,4,Oslo\n"
NODE_TABLES = {"nodes_user": USERS, "nodes_merchant": MERCHANTS}
PURCHASES = [("user 1", "merchant 1"), ("user 2", "merchant 1"), ("user 2", "merchant 3")]


@pytest.fixture
def write_tables(tmp_path):
    def write_tables(**tables):
        for name, text in tables.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return tmp_path

    return write_tables


def get_keys(data):
    return data.node_kinds + " " + data.node_ids


def list_links(data):
    return sorted(zip(*(get_keys(data)[ids.numpy()] for ids in data.graph.edges()), strict=True))


def get_labels(data, keys):
    codes = data.graph.ndata["label"].tolist()
    return {key: data.class_names[code] for key, code in zip(keys, codes, strict=True) if code >= 0}


@pytest.mark.parametrize("header", ["payer,payee\n", "a,b\n", ""])
def test_an_edges_table_without_nodes(write_tables, header):
    data = load(write_tables(edges=f"{header}n7,n10\nn2,n3\n"))
    assert list(data.node_ids) == ["n10", "n2", "n3", "n7"]
    assert (list_id_pairs(data), data.id_ranks) == ([("n2", "n3"), ("n7", "n10")], None)


def test_a_separate_labels_table(write_tables):
    label_rows = "account,verdict,date\nb,bad,2026-02-01\nb,ok,2026-01-01\na,ok,2026-01-01\nz,ok,\n"
    path = write_tables(edges="src,dst\na,b\nb,c\n", labels=label_rows)
    data = load(path)
    assert get_labels(data, data.node_ids) == {"a": "ok", "b": "bad", "z": "ok"}
    assert {file.name for file in list_input_files(path)} == {"edges.csv", "labels.csv"}

    write_tables(nodes="id,label\nc,new\nb,\na,ok\n")
    with pytest.raises(InputError, match=r"labels.csv.*row 4: 'z' is not a node.*drop\|add"):
        load(path)
    data = load(path, unknown_nodes="drop")
    assert get_labels(data, data.node_ids) == {"a": "ok", "b": "bad", "c": "new"}
    with pytest.raises(InputError, match="'c' is 'new' in another table"):
        load(write_tables(labels="id,label\nc,ok\n"))
    with pytest.raises(InputError, match="row 2: 'b' has another label above"):
        load(write_tables(labels="id,label\nb,ok\nb,bad\n"))


def test_nonstandard_file_names_are_inferred_or_reported(write_tables):
    path = write_tables(a="src,dst\n1,2\n", b=USERS)
    with pytest.raises(InputError, match=r"rename the one that lists the edges \(a.csv or b.csv"):
        load(path)
    (path / "a.csv").rename(path / "bank_links.csv")
    with pytest.raises(InputError, match=r"rename the one that lists the nodes \(b.csv"):
        load(path)
    (path / "b.csv").rename(path / "accounts.csv")
    assert list(load(path).columns["age"]) == [50, 40]


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ({"edges": "time,user_id,merchant_id\n0,1,1\n0,2,1\n0,2,3\n"}, {}),
        ({"edges_user_pays_merchant": "src,dst\n1,1\n2,1\n2,3\n"}, {}),
        ({"edges": "a,b\n1,1\n2,1\n2,3\n"}, {"edge_kinds": ["user", "merchant"]}),
        ({"edges": "src,dst,type\n1,1,user-merchant\n2,1,user-merchant\n2,3,user-merchant\n"}, {}),
        ({"edges": "src_type,src,merchant\nUser,1,1\nuser,2,1\nuser,2,3\n"}, {}),
    ],
)
def test_two_node_types_with_overlapping_ids(write_tables, edges, options):
    data = load(write_tables(**NODE_TABLES, **edges), **options)
    assert list_links(data) == list_links(sort_by_id(data)) == PURCHASES
    assert list(get_keys(data)) == ["merchant 1", "merchant 3", "user 2", "user 1"]
    assert list(get_keys(sort_by_id(data))) == sorted(get_keys(data))
    assert get_labels(data, get_keys(data)) == {"user 1": "ok", "user 2": "bad"}
    assert list(data.columns) == ["merchant.age", "merchant.city", "node kind", "user.age"]
    assert list(data.columns["node kind"]) == list(data.node_kinds)
    np.testing.assert_array_equal(data.columns["user.age"], [np.nan, np.nan, 50, 40])


def test_ambiguous_endpoint_types_raise_unless_ids_are_disjoint(write_tables):
    with pytest.raises(InputError, match=r"'1' could be a merchant or a user.*--edge-kinds"):
        load(write_tables(**NODE_TABLES, edges="src,dst\n1,1\n"))
    data = load(write_tables(edges="src,dst\n2,3\n3,2\n"))
    assert list_links(data) == [("merchant 3", "user 2"), ("user 2", "merchant 3")]


def test_a_node_type_needs_no_table(write_tables):
    path = write_tables(
        edges="user_id,merchant_id\n1,1\n2,1\n2,3\n", labels="user_id,label\n1,ok\n"
    )
    data = load(path)
    assert (list_links(data), get_labels(data, get_keys(data))) == (PURCHASES, {"user 1": "ok"})
    write_tables(nodes=USERS)
    with pytest.raises(InputError, match=r"two kinds of node.*--edge-kinds user merchant"):
        load(path)
    assert list_links(load(path, edge_kinds=["user", "merchant"])) == PURCHASES
    assert load(path, edge_kinds=["user", "user"], unknown_nodes="add").node_kinds is None


def test_edge_type_counts_match_between_source_and_target(write_tables):
    path = write_tables(
        **NODE_TABLES,
        edges_pays="user,merchant,amount\n1,1,5\n2,1,7\n",
        edges_knows="src_user,dst_user\n1,2\n",
    )
    (source,), target = load_transfer([path], path, ignore_columns="merchant.age")
    assert "user.age" in source.columns and "merchant.age" not in source.columns
    assert source.columns.equals(target.columns)
    assert list(source.columns["type=pays count in"]) == [2, 0, 0, 0]
    assert list(source.columns["type=knows count in"]) == [0, 0, 1, 0]
    assert list(source.columns["amount sum in"]) == [12, 0, 0, 0]
    np.testing.assert_array_equal(source.graph.edata["amount"], [np.nan, 5, 7])

    (path / "edges_knows.csv").unlink()
    later = load(path, **asdict(target.table_options))
    assert list(later.columns) == list(source.columns)
    assert list(later.columns["type=pays count in"]) == [2, 0, 0, 0]


def test_a_dgl_csv_dataset(write_tables):
    path = write_tables(
        u='node_id,label,feat\n1,0,"0.5, 1"\n2,-1,"2, 3"\n',
        m="key\n1\n3\n",
        e="weight,src_id,shop\n1,1,1\n2,2,1\n3,2,3\n",
    )
    (path / "meta.yaml").write_text("""
dataset_name: shop
node_data:
- {file_name: u.csv, ntype: user}
- {file_name: m.csv, ntype: merchant, node_id_field: key}
edge_data:
- {file_name: e.csv, etype: [user, pays, merchant], dst_id_field: shop}
""")
    data = load(path)
    assert (list_links(data), get_labels(data, get_keys(data))) == (PURCHASES, {"user 1": "0"})
    assert list(data.columns["user.feat[1]"][2:]) == [1, 3]
    assert data.graph.edata["weight"].tolist() == [1, 2, 3]
    assert {f.name for f in list_input_files(path)} == {"meta.yaml", "u.csv", "m.csv", "e.csv"}
    with pytest.raises(InputError, match="several graphs"):
        load(write_tables(m="key,graph_id\n1,0\n1,1\n"))
    (path / "meta.yaml").write_text("edge_data: []\n")
    with pytest.raises(InputError, match="'node_data' is missing"):
        load(path)


def test_unknown_node_types_are_inferred_from_id_ranges(write_tables):
    rows = "".join(f"{number},{number % 10}\n" for number in range(40))
    nodes = "id\n" + "".join(f"{number}\n" for number in range(40))
    with pytest.raises(InputError, match="--edge-kinds guest flat"):
        load(write_tables(nodes=nodes, edges="guest_id,flat_id\n" + rows))
    assert load(write_tables(edges="employee_id,manager_id\n" + rows)).graph.num_nodes() == 40


def test_a_first_edge_is_not_lost_as_a_header(write_tables):
    path = write_tables(edges="Ann,Bob\n" + "Cy,Di\n" * 200 + "Di,Ann\n")
    with pytest.raises(InputError, match="--edge-header no or yes"):
        load(path)
    assert load(path, edge_header="no").graph.num_edges() == 202
