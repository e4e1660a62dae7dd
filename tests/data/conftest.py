import pytest

from subpool_dgl.data.datasets import elliptic
from tests.data.test_datasets import use_data_directory


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty SUBPOOL_DATA directory, with empty caches."""
    monkeypatch.setattr(elliptic, "_memory_cache", {})
    return use_data_directory(tmp_path, monkeypatch)
