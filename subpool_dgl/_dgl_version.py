"""Rejects an obsolete DGL, which would shadow the bundled one and then fail on import."""

import os
from importlib.machinery import PathFinder

MIN_DGL_VERSION = "1.1.2"


def check_dgl_version() -> None:
    """Raise ImportError if `import dgl` would find a release before `MIN_DGL_VERSION`.

    This runs on every import of the package, so it reads the version from DGL's source:
    importing `importlib.metadata` alone takes longer than importing the package.
    """
    spec = PathFinder.find_spec("dgl")
    if spec is None or spec.origin is None:
        return
    directory = os.path.dirname(spec.origin)
    version_path = os.path.join(directory, "_ffi", "libinfo.py")
    if not os.path.isfile(version_path):
        return
    with open(version_path, encoding="utf-8") as file:
        version = file.read().partition('__version__ = "')[2].partition('"')[0]
    if version and _parse_release(version) < _parse_release(MIN_DGL_VERSION):
        raise ImportError(
            f"subpool_dgl requires DGL {MIN_DGL_VERSION} or later, but {directory} is DGL "
            f"{version}. Run `pip uninstall dgl` or `uv pip uninstall dgl` to use the bundled DGL"
        )


def _parse_release(version: str) -> list[int]:
    """Return the numeric components of `version`: [2, 4, 0] for "2.4.0+cu121"."""
    release = version[: len(version) - len(version.lstrip("0123456789."))]
    return [int(component) for component in release.split(".") if component]
