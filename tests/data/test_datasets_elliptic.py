"""Elliptic, on synthetic miniatures in the published layout."""

import pytest
import torch

from subpool_dgl.data.datasets import cache, elliptic, get_family, is_dataset, load_dataset
from tests.data.test_datasets import get_error, list_edges
from tests.miniatures import encode_zip, make_elliptic_files, write_files

# The files' row orders differ from each other, and from the time order.
STEPS = {900: 2, 17: 1, 403: 49, 5: 2, 60: 1, 88: 3}
FEATURES = [[tx, step, *(tx + column / 4 for column in range(165))] for tx, step in STEPS.items()]
EDGES = [[60, 17], [900, 5]]
CLASSES = [[5, 1], [17, 2], [60, "unknown"], [88, 2], [403, 1], [900, 2]]
ELLIPTIC = make_elliptic_files(FEATURES, EDGES, CLASSES)
ZIPPED = {
    f"{path}.zip": encode_zip({"__MACOSX/._other": b"", path: content})
    for path, content in ELLIPTIC.items()
}


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("files", [ELLIPTIC, ZIPPED], ids=["plain", "zipped"])
@pytest.mark.parametrize(
    ("name", "ids", "labels", "expected_edges"),
    [
        ("elliptic", [900, 17, 403, 5, 60, 88], [0, 0, 1, 1, -1, 0], [[4, 1], [0, 3]]),
        ("Elliptic-0", [17, 60], [0, -1], [[1, 0]]),
        ("elliptic-48", [403], [1], []),
        ("elliptic-1-2", [900, 5, 88], [0, 1, 0], [[0, 1]]),
        ("elliptic-1-1", [900, 5], [0, 1], [[0, 1]]),
    ],
)
def test_snapshots_count_from_zero(root, files, name, ids, labels, expected_edges):
    write_files(root, files)
    data = load_dataset(name)
    assert (data.name, get_family(name)) == (name.lower(), "elliptic")
    assert data.class_names == ("licit", "illicit")
    assert (data.node_ids.tolist(), list_edges(data)) == (list(map(str, ids)), expected_edges)
    assert {key: (value.dtype, value.tolist()) for key, value in data.graph.ndata.items()} == {
        "feat": (torch.float32, [[tx + column / 4 for column in range(165)] for tx in ids]),
        "label": (torch.int64, labels),
        "snapshot": (torch.int64, [STEPS[tx] - 1 for tx in ids]),
    }


@pytest.mark.parametrize("suffix", ["", "49", "07", "-1", "3-2", "0-49", "1-2-3", "1\n"])
def test_an_invalid_snapshot_raises_a_short_error(suffix):
    assert not is_dataset(f"elliptic-{suffix}")
    assert len(get_error(f"elliptic-{suffix}")) < 160


def test_the_files_may_be_saved_again_with_other_columns(root):
    saved = b'\xef\xbb\xbf,txId2,txId1\r\n0,"17",60\r\n\r\n'
    write_files(root, ELLIPTIC | {"elliptic/elliptic_txs_edgelist.csv": saved})
    assert list_edges(load_dataset("elliptic-0")) == [[1, 0]]


def test_an_empty_snapshot_range_raises(root):
    write_files(root, ELLIPTIC)
    assert "no transaction in that time" in get_error("elliptic-3-47")


def test_snapshots_reuse_one_parse_hash_and_cache_read(root, monkeypatch):
    write_files(root, ELLIPTIC)
    monkeypatch.setattr(cache, "MIN_FILE_AGE_NS", 0)
    spied = (elliptic, "_parse_files"), (cache, "_hash_file"), (cache, "read_entry")
    calls = [record_calls(monkeypatch, *function) for function in spied]
    for name in ("elliptic", "elliptic-0", "elliptic-1", "elliptic-0-48"):
        load_dataset(name)
    assert list(map(len, calls)) == [1, len(ELLIPTIC), 1]
    elliptic._memory_cache.clear()
    assert load_dataset("elliptic-48").node_ids.tolist() == ["403"]
    assert len(calls[0]) == 1


def test_a_load_sees_edits_to_the_files_but_not_to_an_earlier_graph(root):
    write_files(root, ELLIPTIC)
    earlier = load_dataset("elliptic").graph
    for key in ("feat", "label", "snapshot"):
        earlier.ndata[key].zero_()
    ndata = load_dataset("elliptic-48").graph.ndata
    assert (ndata["feat"][0, 0], ndata["label"].tolist()) == (403, [1])
    write_files(root, make_elliptic_files(FEATURES, EDGES, [[tx, 2] for tx in STEPS]))
    assert load_dataset("elliptic-48").graph.ndata["label"].tolist() == [0]


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("features", b"17,1,17.0,", b"17,1,", "Expected 167 columns, got 166"),
        ("features", b"17,1,17.0,", b"17,1,,", "invalid value ''"),
        ("features", b"17,1,17.0,", b"17,1,nan,", "17 has a feature that is not finite"),
        ("features", b"17,1,17.0,", b"17,0,17.0,", "17 has time step 0, not 1 to 49"),
        ("features", b"403,49,", b"403,50,", "403 has time step 50"),
        ("features", b"403,49,", b"17,49,", "17 more than once"),
        ("features", b"900,2,", b"txId,2,", "invalid value 'txId'"),
        ("edgelist", b"txId1,txId2\n", b"", "'60,17', not the header txId1,txId2"),
        ("edgelist", b"60,17\n900,5\n", b"", "it has no rows"),
        ("edgelist", b"60,17", b"60,999", "999 is not in elliptic_txs_features.csv"),
        ("edgelist", b"60,17", b"60,5", "from 60 to 5 joins two time steps"),
        ("classes", b"88,2", b"88,3", "a class is '3'"),
        ("classes", b"88,2", b"88,", "a class is ''"),
        ("classes", b"88,2", b"5,2", "5 more than once"),
        ("classes", b"88,2", b"89,2", "89 is not in elliptic_txs_features.csv"),
        ("classes", b"88,2\n", b"", "lacks transaction 88"),
    ],
)
def test_the_error_names_the_invalid_file(root, file, old, new, cause):
    path = f"elliptic/elliptic_txs_{file}.csv"
    write_files(root, ELLIPTIC | {path: ELLIPTIC[path].replace(old, new)})
    message = get_error("elliptic-0")
    assert message.startswith(f"cannot read {root / path}: ")
    assert cause in message


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>Sign in</html>", encode_zip({"other.csv": b"1"})],
    ids=["empty", "page", "zip"],
)
@pytest.mark.parametrize("files", [ELLIPTIC, ZIPPED], ids=["plain", "zipped"])
def test_the_error_names_a_file_of_another_format(root, files, content):
    for path in files:
        write_files(root, files | {path: content})
        message = get_error("elliptic")
        assert message.startswith(f"cannot read {root / path}: ")
        assert message.isprintable()
