"""Downloads, from a server on the loopback address."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from subpool_dgl.data.datasets import (
    airport,
    citation,
    download,
    elliptic,
    facebook,
    is_present,
    load_dataset,
    ogbn,
    tolokers,
    twitch,
)
from subpool_dgl.data.datasets.cache import get_cache_directory
from tests.data.test_datasets import ACM, MINIATURES, TWITCH, USA, get_error
from tests.data.test_datasets_elliptic import ZIPPED
from tests.data.test_datasets_ogb import make_arxiv_files
from tests.miniatures import encode_zip, write_files, write_miniatures


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        content = self.server.files.get(self.path[1:])
        if content == b"silence":
            return self.rfile.read(1)  # Until the client hangs up.
        if content is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Serves the miniatures, and replaces every dataset's URL."""
    monkeypatch.delenv("SUBPOOL_DATA", raising=False)
    monkeypatch.setenv("SUBPOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        server.files = USA | TWITCH | ZIPPED | MINIATURES["facebook-penn94"]
        server.files["first.zip"] = encode_zip(ACM)
        server.files["arxiv.zip"] = encode_zip(make_arxiv_files("arxiv"))
        monkeypatch.setattr(airport, "URL", f"{url}/airports")
        monkeypatch.setattr(elliptic, "URL", f"{url}/elliptic")
        monkeypatch.setattr(elliptic, "_memory_cache", {})
        monkeypatch.setattr(twitch, "URL", f"{url}/twitch")
        monkeypatch.setattr(facebook, "URL", f"{url}/facebook100")
        monkeypatch.setattr(citation, "URLS", (f"{url}/first.zip", f"{url}/second.zip"))
        entry = ogbn.read_catalog()["ogbn-arxiv"] | {"url": f"{url}/arxiv.zip"}
        monkeypatch.setattr(ogbn, "read_catalog", lambda: {"ogbn-arxiv": entry})
        pinned = (airport, "usa", USA), (citation, "acm", ACM), (twitch, "ENGB", TWITCH)
        for module, key, files in pinned:
            checksums = [hashlib.sha256(content).hexdigest() for content in files.values()]
            monkeypatch.setitem(module.CHECKSUMS, key, checksums)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def count_nodes(name):
    return load_dataset(name).graph.num_nodes()


def list_downloads():
    return sorted(
        path for path in (get_cache_directory() / "downloads").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("usa", 4),
        ("acm", 3),
        ("twitch-en", 3),
        ("facebook-penn94", 3),
        ("arxiv-time-5", 5),
        ("elliptic-1", 2),
    ],
)
def test_a_dataset_is_downloaded_once_with_a_progress_bar(server, capsys, name, count):
    assert (is_present(name), server.requests) == (False, [])
    assert count_nodes(name) == count
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "100%" in printed.err
    server.requests.clear()
    elliptic._memory_cache.clear()
    assert is_present(name)
    assert count_nodes(name) == count
    assert server.requests == []


def test_local_files_take_precedence_and_are_not_written(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBPOOL_DATA", str(tmp_path / "data"))
    assert count_nodes("usa") == 4
    assert not (tmp_path / "data").exists()
    server.requests.clear()
    write_files(tmp_path / "data", USA)
    with (tmp_path / "data/airports/labels-usa-airports.txt").open("a") as labels:
        labels.write("50 0\n")
    assert count_nodes("usa") == 5
    assert server.requests == []


@pytest.mark.parametrize(("name", "count"), [("usa", 4), ("acm", 3), ("ogbn-arxiv", 5)])
def test_a_deleted_entry_is_rebuilt_from_an_intact_download(server, name, count):
    count_nodes(name)
    server.requests.clear()
    shutil.rmtree(get_cache_directory() / "graphs")
    assert is_present(name)
    assert (count_nodes(name), server.requests) == (count, [])
    shutil.rmtree(get_cache_directory() / "graphs")
    list_downloads()[0].write_bytes(list_downloads()[0].read_bytes()[:-30])
    assert (count_nodes(name), len(server.requests)) == (count, 1)


def test_a_checksum_mismatch_raises_and_caches_nothing(server):
    server.files["airports/usa-airports.edgelist"] = b"10 20\n"
    altered = encode_zip(ACM | {"citation/acm/acm_labels.txt": b"0\n0\n0\n"})
    server.files |= {"first.zip": altered, "second.zip": altered}
    assert "SHA256 hash of downloaded file (usa-airports.edgelist)" in get_error("usa")
    assert "SHA256 hash of acm_labels.txt" in get_error("acm")
    assert list_downloads() == []


@pytest.mark.parametrize(
    "first",
    [None, b"<html>Quota exceeded</html>", encode_zip({"a": b""})],
    ids=["404", "page", "other"],
)
def test_the_second_mirror_is_the_fallback(server, first):
    server.files |= {"first.zip": first, "second.zip": encode_zip(ACM)}
    assert count_nodes("acm") == 3
    assert server.requests == ["first.zip", "second.zip"]


def test_a_bad_file_without_a_checksum_is_fetched_again(server):
    server.files["facebook100/Penn94.mat"] = b"<html>Sign in</html>"
    assert "Penn94.mat" in get_error("facebook-penn94")
    server.files |= MINIATURES["facebook-penn94"]
    assert count_nodes("facebook-penn94") == 3


def test_offline_the_error_says_which_files_go_where(server, tmp_path, monkeypatch):
    server.shutdown()
    server.server_close()
    message = get_error("usa")
    assert f"put usa-airports.edgelist, labels-usa-airports.txt from {airport.URL}" in message
    assert message.endswith("in DIR/airports and set SUBPOOL_DATA=DIR")
    monkeypatch.setenv("SUBPOOL_DATA", str(tmp_path))
    message = get_error("acm")
    assert "put acm_docs.txt, acm_edgelist.txt, acm_labels.txt" in message
    assert message.endswith(f"in {tmp_path / 'citation/acm'}")


def test_a_download_needs_a_writable_cache(server):
    get_cache_directory().write_text("a file, which even root cannot write into")
    assert "set SUBPOOL_CACHE to a writable folder" in get_error("usa")
    assert server.requests == []


def test_a_cached_download_is_present_until_local_files_replace_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBPOOL_DATA", str(tmp_path / "data"))
    count_nodes("usa")
    shutil.rmtree(get_cache_directory() / "downloads")
    assert is_present("usa")
    write_files(tmp_path / "data", USA)
    count_nodes("usa")
    monkeypatch.delenv("SUBPOOL_DATA")
    assert not is_present("usa")


def test_an_archive_makes_present_only_the_datasets_that_it_holds():
    count_nodes("acm")
    assert not is_present("dblp")


def test_a_failed_elliptic_download_names_the_archives(server):
    del server.files["elliptic/elliptic_txs_classes.csv.zip"]
    assert "put elliptic_txs_features.csv.zip, " in get_error("elliptic-0")
    assert (is_present("elliptic-0"), list_downloads()) == (False, [])


@pytest.mark.parametrize(
    ("name", "file"),
    [("elliptic-0", "elliptic/elliptic_txs_classes.csv.zip"), ("ogbn-arxiv", "arxiv.zip")],
)
def test_the_error_for_an_invalid_zip_names_the_url(server, name, file):
    server.files[file] = b"<html>Sign in</html>"
    message = get_error(name)
    assert f"http://127.0.0.1:{server.server_port}/{file}" in message
    assert str(get_cache_directory()) not in message


@pytest.mark.parametrize("name", ["usa", "acm"])
def test_an_unresponsive_host_times_out(server, monkeypatch, name):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    server.files = dict.fromkeys([*server.files, "second.zip"], b"silence")
    assert "timed out" in get_error(name)


def test_tolokers_files_come_from_separate_hosts(server, tmp_path, monkeypatch):
    write_miniatures(tmp_path)
    hosts = {"nodes.tsv": "first", "tolokers.npz": "second"}
    for name, host in hosts.items():
        content = server.files[f"{host}/{name}"] = (tmp_path / "tolokers" / name).read_bytes()
        monkeypatch.setitem(tolokers.CHECKSUMS, name, hashlib.sha256(content).hexdigest())
    urls = [f"http://127.0.0.1:{server.server_port}/{host}" for host in hosts.values()]
    monkeypatch.setattr(tolokers, "URLS", urls)
    assert count_nodes("tolokers-source") + count_nodes("tolokers-target") == 240
    assert server.requests == ["first/nodes.tsv", "second/tolokers.npz"]
