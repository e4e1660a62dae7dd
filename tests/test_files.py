import pytest

from subpool_dgl import InputError
from subpool_dgl.files import atomic_write


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(OSError, match="No space"), atomic_write(path) as temporary_path:
        temporary_path.write_text("half")
        assert path.read_text() == "old"
        raise OSError("No space left on device")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_a_symlink_and_permissions_are_preserved(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    with atomic_write(link) as temporary_path:
        temporary_path.write_text("new")
    assert (link.is_symlink(), real.read_text()) == (True, "new")
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", [".", "missing/out"])
def test_an_unwritable_path_raises(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"), atomic_write(tmp_path / name):
        pass
