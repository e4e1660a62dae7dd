"""Dataset names and parsers, on synthetic miniatures in the published layouts."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from subpool_dgl.data.datasets import (
    NAMES,
    download,
    get_family,
    is_dataset,
    is_present,
    load_dataset,
)
from subpool_dgl.errors import InputError
from tests.miniatures import encode_school, write_files

ACM = {
    "citation/acm/acm_docs.txt": b"1.0, 0.0, 1.0\n0.0, 0.0, 0.0\n0.0, 1.0, 0.0\n",
    "citation/acm/acm_edgelist.txt": b"0,1\n0,1\n1,1\n1,0\n",
    "citation/acm/acm_labels.txt": b"2\n0\n1\n",
}
USA = {
    "airports/usa-airports.edgelist": b"10 30\n10 30\n20 30\n20 20\n",
    "airports/labels-usa-airports.txt": b"node label\n30 1\n10 0\n20 3\n40 2\n",
}
TWITCH = {
    "twitch/ENGB/musae_ENGB_edges.csv": b"from,to\n0,2\n",
    "twitch/ENGB/musae_ENGB_features.json": b'{"1": [3169, 5, 5], "0": [0], "2": []}',
    "twitch/ENGB/musae_ENGB_target.csv": (
        b"id,mature,new_id\n72,True,2\n70,False,0\n71,True,1\n70,False,0\n"
    ),
}


def make_school(genders=(1, 0, 2)):
    info = np.array([[1, 0, 12, 0, 5, 2008, 9], [2, 0, 0, 0, 5, 2006, 8], [1, 0, 7, 0, 6, 0, 9]])
    info[:, 1] = genders
    return encode_school([[0, 1]], info)


MINIATURES = {
    "acm": ACM,
    "usa": USA,
    "twitch-en": TWITCH,
    "facebook-penn94": {"facebook100/Penn94.mat": make_school()},
}


def list_edges(data):
    return torch.stack(data.graph.edges()).T.tolist()


def get_error(name):
    with pytest.raises(InputError) as caught:
        load_dataset(name)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def forbid_downloads(monkeypatch):
    monkeypatch.setattr(download, "_retrieve_url", lambda url, *_: pytest.fail(f"asked for {url}"))


def use_data_directory(tmp_path, monkeypatch):
    """Return an empty SUBPOOL_DATA directory, with a separate cache and downloads forbidden."""
    monkeypatch.setenv("SUBPOOL_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("SUBPOOL_CACHE", str(tmp_path / "cache"))
    forbid_downloads(monkeypatch)
    return tmp_path / "data"


def test_names_and_families():
    families = [get_family(name) for name in NAMES]
    counts = {name: families.count(name) for name in families}
    assert counts == {
        None: 5,
        "citation": 2,
        "airport": 3,
        "twitch": 6,
        "facebook": 14,
        "arxiv": 5,
        "arxiv-degree": 3,
        "elliptic": 50,
    }
    assert all(name == name.lower() and is_dataset(name.upper()) for name in NAMES)
    assert get_family("Twitch-PT") == "twitch"
    assert is_dataset("ogbn-papers100M")
    assert get_family("ogbn-products") is None


@pytest.mark.parametrize("name", ["cora", "", "acm/", "./acm", "arxiv-time-6", "ogbn-arxiv/raw"])
def test_an_unknown_name_raises_with_the_choices(name):
    assert not is_dataset(name)
    assert not is_present(name)
    assert "acm, dblp" in get_error(name)


@pytest.mark.parametrize("form", ["plain", "gzipped", "crlf"])
def test_citation(root, form):
    forms = {
        "plain": ACM,
        "gzipped": {f"{name}.gz": gzip.compress(content) for name, content in ACM.items()},
        "crlf": {name: content.replace(b"\n", b"\r\n").strip() for name, content in ACM.items()},
    }
    write_files(root, forms[form])
    data = load_dataset("ACM")
    assert (data.name, data.node_ids, data.class_names) == ("acm", None, None)
    assert list_edges(data) == [[0, 1], [0, 1], [1, 1], [1, 0]]
    assert data.graph.ndata["feat"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert data.graph.ndata["label"].tolist() == [2, 0, 1]


def test_airports_follow_the_label_file_and_count_distinct_in_edges(root):
    write_files(root, USA)
    data = load_dataset("usa")
    assert data.node_ids.tolist() == ["30", "10", "20", "40"]
    assert list_edges(data) == [[1, 0], [1, 0], [2, 0], [2, 2]]
    assert data.graph.ndata["label"].tolist() == [1, 0, 3, 2]
    assert torch.equal(data.graph.ndata["feat"], torch.eye(32)[[2, 0, 1, 0]])


def test_twitch_is_ordered_by_new_id_and_ignores_duplicates(root):
    write_files(root, TWITCH)
    data = load_dataset("twitch-en")
    feat = data.graph.ndata["feat"]
    assert data.node_ids.tolist() == ["70", "71", "72"]
    assert [data.class_names[i] for i in data.graph.ndata["label"]] == ["False", "True", "True"]
    assert list_edges(data) == [[0, 2]]
    assert (feat.shape, feat.sum()) == ((3, 3170), 3)
    assert feat.nonzero().tolist() == [[0, 0], [1, 5], [1, 3169]]


def test_facebook_reads_code_0_as_missing(root):
    write_files(root, MINIATURES["facebook-penn94"])
    data = load_dataset("facebook-Penn94")
    assert data.graph.ndata["label"].tolist() == [0, -1, 1]
    assert sorted(list_edges(data)) == [[0, 1], [1, 0]]
    assert (data.columns.dtypes == "category").all()
    assert json.loads(data.columns.to_json(orient="split", index=False)) == {
        "columns": ["status", "major", "minor", "dorm", "year", "high_school"],
        "data": [
            ["1", "12", None, "5", "2008", "9"],
            ["2", None, None, "5", "2006", "8"],
            ["1", "7", None, "6", None, "9"],
        ],
    }


@pytest.mark.parametrize(
    ("name", "file", "content", "cause"),
    [
        ("acm", "docs", b"1.0, 0.0\n0.1, 0.0\n0.0, 0.0\n", "acm_docs.txt: row 2"),
        ("acm", "docs", b"1.0, 0.0\n2.0, 0.0\n0.0, 0.0\n", "acm_docs.txt: row 2"),
        ("acm", "docs", b"1.0, 0.0\n0.0, 0.0\n0.0", "acm_docs.txt: row 3"),
        ("acm", "docs", b"", "0 rows, but acm_labels.txt has 3"),
        ("acm", "edgelist", b"0,3\n", "outside 0 to 2"),
        ("acm", "edgelist", b"0,1,2\n", "3 columns, not 2"),
        ("acm", "labels", b"0\nx\n1\n", "acm_labels.txt: could not convert"),
        ("acm", "labels", b"", "acm_labels.txt: it has no rows"),
        ("usa", "edgelist", b"10 99\n", "airport 99 is not in"),
        ("usa", "labels", b"node label\n10 0\n10 1\n", "an airport twice"),
        ("twitch-en", "features", b'{"0": [3170], "1": [], "2": []}', "outside 0 to 3169"),
        ("twitch-en", "features", b'{"0": [1]}', "'1' is missing"),
        ("twitch-en", "target", b"id,mature,new_id\n7,yes,0\n", "mature is 'yes'"),
        ("twitch-en", "target", b"id,mature,new_id\n7,True,1\n", "values of new_id"),
        ("facebook-penn94", "mat", b"", "Penn94.mat"),
        ("facebook-penn94", "mat", make_school()[:200], "Penn94.mat"),
        ("facebook-penn94", "mat", make_school(genders=(1, 2, 3)), "gender codes"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_the_error_names_the_invalid_file(root, name, file, content, cause):
    write_files(
        root, {path: content if file in path else valid for path, valid in MINIATURES[name].items()}
    )
    assert cause in get_error(name)


def test_the_error_names_a_truncated_gzip_file(root):
    write_files(root, {f"{name}.gz": gzip.compress(content)[:-9] for name, content in ACM.items()})
    assert "acm_labels.txt.gz" in get_error("acm")


def test_an_incomplete_directory_is_not_completed_by_download(root):
    write_files(root, USA)
    assert is_present("USA")
    (root / "airports/labels-usa-airports.txt").unlink()
    assert not is_present("usa")
    assert f"{root / 'airports'} lacks labels-usa-airports.txt" in get_error("usa")


def test_a_cache_hit_imports_no_reader_or_downloader(root):
    from tests.data.test_datasets_ogb import make_arxiv_files

    write_files(root, ACM | USA | TWITCH | make_arxiv_files())
    names = ["acm", "usa", "twitch-en", "arxiv-time-2"]
    for name in names:
        load_dataset(name)
    script = f"""
import sys, dgl
before = set(sys.modules)
from subpool_dgl.data.datasets import load_dataset
for name in {names}:
    load_dataset(name)
print({{"pooch", "gdown", "pandas", "ogb", "scipy.io"}} & set(sys.modules) - before)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines()[-1] == "set()"
