import multiprocessing
import os

import numpy as np
import platformdirs
import pytest

from subpool_dgl.data.datasets import airport, cache, load_dataset
from tests.data.test_datasets import USA
from tests.miniatures import write_files

LABELS = [1, 0, 3, 2]


@pytest.fixture(autouse=True)
def labels_file(root):
    write_files(root, USA)
    return root / "airports/labels-usa-airports.txt"


@pytest.fixture
def parse_calls(monkeypatch):
    calls, parse = [], airport._parse_files
    monkeypatch.setattr(airport, "_parse_files", lambda *args: calls.append(args) or parse(*args))
    return calls


def load_labels():
    return load_dataset("usa").graph.ndata["label"].tolist()


def get_entry_path():
    (path,) = (cache.get_cache_directory() / "graphs").iterdir()
    return path


def test_later_loads_are_cached_and_independent(parse_calls):
    for _ in range(2):
        load_dataset("usa").graph.ndata["label"].zero_()
    assert load_labels() == LABELS
    assert len(parse_calls) == 1


def test_default_directory_is_the_platform_cache(monkeypatch):
    monkeypatch.delenv("SUBPOOL_CACHE")
    assert cache.get_cache_directory() == platformdirs.user_cache_path("subpool_dgl")


def test_truncation_and_bit_flips_are_detected():
    cache.write_entry("tiny", "key", {"label": np.array(LABELS)})
    path = get_entry_path()
    original = path.read_bytes()
    assert cache.read_entry("tiny", "key")["label"].tolist() == LABELS
    for i in range(len(original)):
        flips = [original[:i] + bytes([original[i] ^ 1 << b]) + original[i + 1 :] for b in range(8)]
        for corrupt in (original[:i], *flips):
            path.write_bytes(corrupt)
            assert cache.read_entry("tiny", "key") is None


def test_a_corrupt_entry_is_rebuilt(parse_calls):
    load_labels()
    get_entry_path().write_bytes(get_entry_path().read_bytes()[:-1])
    assert load_labels() == load_labels() == LABELS
    assert len(parse_calls) == 2


def test_an_entry_of_another_format_is_rebuilt(parse_calls, monkeypatch):
    load_labels()
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    assert load_labels() == LABELS
    assert len(parse_calls) == 2


def test_an_edit_that_preserves_size_and_mtime_is_detected(labels_file):
    load_labels()
    before = labels_file.stat()
    labels_file.write_text(labels_file.read_text().replace("30 1", "30 2"))
    os.utime(labels_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_labels() == [2, 0, 3, 2]


def test_an_edit_invalidates_the_cached_hash(labels_file, monkeypatch):
    monkeypatch.setattr(cache, "MIN_FILE_AGE_NS", 0)
    load_labels()
    before = labels_file.stat()
    labels_file.write_text(labels_file.read_text().replace("30 1", "30 2"))
    os.utime(labels_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    # In production, MIN_FILE_AGE_NS guarantees that the file system's clock has advanced.
    while labels_file.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(labels_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_labels() == [2, 0, 3, 2]


def test_an_edit_within_the_timestamp_resolution_is_detected(labels_file, monkeypatch):
    status = labels_file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(type(labels_file), "stat", lambda *_, **__: status)
        patch.setattr(cache.time, "time_ns", lambda: status.st_ctime_ns)
        before = cache.hash_files([labels_file])
        labels_file.write_text(labels_file.read_text().replace("30 1", "30 2"))
        after = cache.hash_files([labels_file])
    assert before != after


def test_an_edit_during_the_parse_is_not_cached(labels_file, monkeypatch):
    original, parse = labels_file.read_text(), airport._parse_files

    def edit_then_parse(*paths):
        labels_file.write_text(original.replace("30 1", "30 2"))
        return parse(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(airport, "_parse_files", edit_then_parse)
        load_labels()
    labels_file.write_text(original)
    assert load_labels() == LABELS


def test_an_unwritable_cache_does_not_stop_a_load():
    cache.get_cache_directory().write_text("a file, which even root cannot write into")
    assert load_labels() == LABELS


def test_a_full_disk_leaves_the_old_entry(monkeypatch):
    def fill_disk(arrays, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    cache.write_entry("tiny", "old", {"label": np.array(LABELS)})
    monkeypatch.setattr(cache.safetensors.numpy, "save_file", fill_disk)
    cache.write_entry("tiny", "new", {"label": np.zeros(4)})
    assert get_entry_path().name == "tiny.safetensors"
    assert cache.read_entry("tiny", "old")["label"].tolist() == LABELS


def test_concurrent_writes_to_one_entry_are_atomic():
    def write_and_read():
        for _ in range(30):
            cache.write_entry("shared", "key", {"label": np.arange(50_000)})
            assert cache.read_entry("shared", "key")["label"][-1] == 49_999

    workers = [multiprocessing.get_context("fork").Process(target=write_and_read) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert get_entry_path().name == "shared.safetensors"
