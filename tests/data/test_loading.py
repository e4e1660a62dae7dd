import subprocess
import sys
from pathlib import Path

import dgl
import pytest
import torch

from subpool_dgl.data import loading
from subpool_dgl.data.loading import list_input_files, load, load_transfer
from subpool_dgl.errors import InputError
from subpool_dgl.features.encoding import ColumnEncoding

EXAMPLES = Path(__file__).parents[2] / "examples"


def write_graph(directory, nodes):
    directory.mkdir()
    (directory / "nodes.csv").write_text(nodes)
    (directory / "edges.csv").write_text("a b\n")
    return directory


def test_dgl_file(tmp_path):
    graph = dgl.graph(([0], [1]), num_nodes=3)
    graph.ndata["feat"] = torch.eye(3)
    path = tmp_path / "graph.bin"
    dgl.save_graphs(str(path), [graph])
    data = load(path, directed=True)
    assert torch.equal(data.graph.ndata["feat"], torch.eye(3))
    assert (data.name, data.columns) == (str(path), None)
    with pytest.raises(InputError, match="label_column applies to a folder of tables"):
        load(path, label_column="y")

    content = path.read_bytes()
    for corrupt in (b"", b"id,label\n" * 1000, content[: len(content) // 2]):
        path.write_bytes(corrupt)
        with pytest.raises(InputError, match=r"graph\.bin: not a readable file"):
            load(path)


def test_a_dgl_file_holds_one_graph(tmp_path):
    path = str(tmp_path / "graph.bin")
    dgl.save_graphs(path, [dgl.graph(([0], [1]))] * 2)
    with pytest.raises(InputError, match="holds 2 graphs"):
        load(path)
    dgl.save_graphs(path, [dgl.heterograph({("user", "buys", "item"): ([0], [1])})])
    assert list(load(path).node_kinds) == ["item", "item", "user"]


def test_a_name_of_both_a_dataset_and_a_table_directory_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_dataset", lambda name: f"dataset {name}")
    (tmp_path / "dblp").mkdir()
    assert load("dblp") == "dataset dblp"
    write_graph(tmp_path / "acm", "id\na\nb\n")
    with pytest.raises(InputError, match=r"write \./acm"):
        load("acm")
    assert list(load("./acm").node_ids) == list(load(Path("acm")).node_ids) == ["a", "b"]
    with pytest.raises(InputError, match=r"acme: no such file, folder or dataset .*dblp"):
        load("acme")


def test_a_directory_needs_exactly_one_edges_table(tmp_path):
    with pytest.raises(InputError, match="no edges table"):
        load(tmp_path)
    directory = write_graph(tmp_path / "graph", "id\na\nb\n")
    (directory / "edges.parquet").touch()
    with pytest.raises(InputError, match=r"both edges\.csv and edges\.parquet"):
        load(directory)


def test_one_set_of_options_for_source_and_target(tmp_path):
    source = write_graph(tmp_path / "source", "id,code,leak,y\na,x,1,p\nb,y,0,q\nc,7,0,q\n")
    target = write_graph(tmp_path / "target", "id,junk,code\na,inf,7\nb,1,7\nc,2,x\n")
    (first,), second = load_transfer([source], target, label_column="y", ignore_columns="leak")
    assert list(first.columns) == ["code"]
    assert second.columns.to_dict("list") == {"code": ["7", "7", "x"]}
    assert second.graph.ndata["label"].tolist() == [-1] * 3
    with pytest.raises(InputError, match="no column 'laek'"):
        load_transfer([source], target, ignore_columns=["junk", "laek"])
    with pytest.raises(InputError, match=r"source.nodes\.csv: no column 'z'"):
        load_transfer([source], target, label_column="z")


def test_the_error_names_a_feature_that_the_target_lacks(tmp_path):
    source = write_graph(tmp_path / "source", "id,x,y\na,1,2\nb,3,4\n")
    (first,), second = load_transfer([source], write_graph(tmp_path / "target", "id,x\na,1\nb,2\n"))
    encoding = ColumnEncoding.fit([first.columns], [first.name])
    with pytest.raises(InputError, match="target: lacks the feature 'y'"):
        encoding.transform(second.columns, second.name)


def test_the_examples_have_a_signal_that_transfers():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import average_precision_score

    (january,), february = load_transfer(
        [EXAMPLES / "january"], EXAMPLES / "february", edge_features="amount"
    )
    encoding = ColumnEncoding.fit([january.columns], [january.name])

    def get_labeled(data):
        labels = data.graph.ndata["label"]
        features = encoding.transform(data.columns, data.name)
        fraud = labels == data.class_names.index("fraud")
        return features[labels >= 0].numpy(), fraud[labels >= 0].numpy()

    features, fraud = get_labeled(february)
    scores = LogisticRegression().fit(*get_labeled(january)).decision_function(features)
    assert average_precision_score(fraud, scores) > 0.7 > 3 * fraud.mean()


def test_table_libraries_load_only_for_tables():
    script = """
import sys
sys.modules.update(pandas=None, pyarrow=None)
import subpool_dgl.data.loading, subpool_dgl.features.encoding
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_input_files(tmp_path):
    directory = write_graph(tmp_path / "graph", "id\na\nb\n")
    (directory / "scores.csv").touch()
    assert {file.name for file in list_input_files(directory)} == {"nodes.csv", "edges.csv"}
    paths = [tmp_path / "a.bin", tmp_path / "a.feat.npy"]
    for file in paths:
        file.touch()
    assert list_input_files(paths[0]) == paths
    assert list_input_files("acm") == list_input_files(tmp_path / "absent") == []
