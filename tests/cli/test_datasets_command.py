"""`subpool datasets`"""

import shutil

import pytest

from subpool_dgl.cli import main
from subpool_dgl.data.datasets import NAMES, is_present, load_dataset
from tests.data.test_datasets import USA, forbid_downloads, use_data_directory
from tests.graphs import run_python
from tests.miniatures import encode_tables, write_files, write_miniatures


@pytest.fixture
def root(tmp_path, monkeypatch):
    return use_data_directory(tmp_path, monkeypatch)


def list_datasets(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["datasets"])
    assert ended.value.code == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    return {name: cells for name, *cells in rows}


def assert_sizes(rows, names, with_features=True):
    for name in names:
        data = load_dataset(name)
        nodes, edges, width, classes = (int(cell.replace(",", "")) for cell in rows[name][:-1])
        assert (nodes, edges) == (data.graph.num_nodes(), data.graph.num_edges()), name
        assert classes == len(data.class_names or set(data.graph.ndata["label"].tolist()) - {-1})
        features = data.graph.ndata["feat"] if data.columns is None else data.columns
        assert width == features.shape[1] or not with_features


def test_every_name_is_listed_and_only_local_ones_are_present(root, capsys):
    write_files(root, USA)
    rows = list_datasets(capsys)
    whole = {name for name in NAMES if not name.startswith("elliptic-")}
    assert set(rows) == whole | {"ogbn-arxiv", "ogbn-products", "ogbn-papers100m"}
    assert [name for name in rows if rows[name][-1] == "yes"] == ["usa"]
    assert rows["facebook-penn94"] == ["no"]


def test_the_list_imports_no_reader_and_writes_nothing(root, tmp_path):
    write_miniatures(root)
    printed = run_python("""
        import sys
        from subpool_dgl.cli import app
        app(["datasets"], standalone_mode=False)
        print({"torch", "dgl", "ogb", "pandas", "pyarrow", "scipy", "pooch"} & set(sys.modules))
    """)
    assert printed.splitlines()[-1] == "set()"
    assert list(tmp_path.iterdir()) == [root]


def test_the_sizes_are_those_of_the_real_files(real_data, monkeypatch, capsys):
    forbid_downloads(monkeypatch)
    rows = list_datasets(capsys)
    names = [name for name in rows if is_present(name) and len(rows[name]) > 1]
    assert "acm" in names
    assert_sizes(rows, names)


def test_the_arxiv_sizes_are_those_of_the_real_edges(real_data, root, capsys):
    # The features are large, so `real_data` need not have them.
    write_files(root, encode_tables("ogbn_arxiv/raw", {"node-feat": [0] * 169_343}))
    for path in (real_data / "ogbn_arxiv").rglob("*.gz"):
        if not (copy := root / path.relative_to(real_data)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    rows = list_datasets(capsys)
    assert_sizes(rows, [name for name in rows if "arxiv" in name], with_features=False)
