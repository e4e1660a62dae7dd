"""Lazy imports, the check of DGL's version, and what works without DGL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs import run_python

ROOT = Path(__file__).parents[1]


def import_beside_dgl(directory, version):
    (directory / "dgl/_ffi").mkdir(parents=True)
    (directory / "dgl/__init__.py").touch()
    (directory / "dgl/_ffi/libinfo.py").write_text(f'__version__ = "{version}"\n')
    return subprocess.run(
        [sys.executable, "-c", "import subpool_dgl"],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(directory)},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("version", ["0.1.3", "0.9.1.post1", "1.1.1+cu118"])
def test_an_obsolete_dgl_is_rejected(tmp_path, version):
    result = import_beside_dgl(tmp_path, version)
    assert result.returncode == 1
    assert f"{tmp_path / 'dgl'} is DGL {version}. Run `pip uninstall dgl`" in result.stderr


@pytest.mark.parametrize("version", ["1.1.2", "1.1.10", "2.4.0+cu121", "2.5a240801"])
def test_a_supported_dgl_is_accepted(tmp_path, version):
    result = import_beside_dgl(tmp_path, version)
    assert (result.returncode, result.stderr) == (0, "")


def test_samplers_and_pooling_need_no_dgl():
    run_python((ROOT / "tests/without_dgl.py").read_text())


def test_import_dir_and_help_load_no_numerical_library():
    run_python("""
        import sys
        import subpool_dgl as sp
        from subpool_dgl.cli import app

        assert {*sp.__all__, "baselines", "diagnostics", "nn"} <= set(dir(sp))
        app(["transfer", "--help"], standalone_mode=False)
        assert not {"dgl", "numpy", "pandas", "torch"} & sys.modules.keys()
    """)


def test_public_names_resolve_without_optional_or_table_libraries():
    run_python("""
        import sys
        import subpool_dgl as sp

        assert sp.baselines.DANN and sp.diagnostics.cmd and sp.nn.GCN
        from subpool_dgl import *
        from subpool_dgl.nn import *

        assert AutoTransfer is sp.AutoTransfer and GCN is sp.nn.GCN
        deferred = {"lightgbm", "pandas", "pyarrow", "torch_geometric", "xgboost"}
        assert not deferred & sys.modules.keys()
    """)


def test_lazy_imports_hide_no_cycle_or_missing_name():
    run_python("""
        import sys
        from experiments.pyg_patches import patch_pyg

        patch_pyg()
        sys.set_lazy_imports_filter(lambda importer, *_: not importer.startswith("subpool_dgl"))
        import subpool_dgl.cli

        assert "subpool_dgl.grid.runner" in sys.modules
    """)
