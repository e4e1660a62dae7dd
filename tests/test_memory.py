import numpy as np
import psutil
import pytest

from subpool_dgl import memory
from tests.graphs import run_python


@pytest.mark.parametrize(
    ("line", "controller", "file"),
    [
        ("0::/jobs/mine", "", "memory.max"),
        ("4:memory:/jobs/mine", "memory", "memory.limit_in_bytes"),
    ],
)
def test_a_parent_cgroup_limit_applies(tmp_path, line, controller, file):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    group = tmp_path / "sys/fs/cgroup" / controller / "jobs/mine"
    group.mkdir(parents=True)
    (group / file).write_text("max\n")
    (group.parent / file).write_text("5000\n")
    assert memory._read_cgroup_limit(tmp_path) == 5000


def test_mapped_pages_do_not_count_against_the_cgroup_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.ones(2**26, np.uint8))
    mapped, limit = np.load(tmp_path / "x.npy", "c"), psutil.Process().memory_info().rss + 2**27
    monkeypatch.setattr(memory, "_read_cgroup_limit", lambda: limit)
    before = memory.get_available_bytes()
    assert mapped.all()
    assert memory.get_available_bytes() > before - 2**25


def test_the_address_space_limit_applies():
    printed = run_python("""
        import resource
        from subpool_dgl.memory import get_available_bytes
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
        print(get_available_bytes())
    """)
    assert 0 < int(printed) < 2**28
