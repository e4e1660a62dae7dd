"""Resolves `file.py:Name`, which names a user's code where a command or a grid takes only text."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError


def is_reference(text: object) -> bool:
    return isinstance(text, str) and ".py:" in text


def resolve_reference(reference: str) -> Any:
    """Return the named object. The file is executed once for each distinct content."""
    file, name = reference.rsplit(":", 1)
    version = f"{compute_file_digest(reference)} {Path(file).resolve()}"
    module_name = f"subpool_own_{hashlib.sha256(os.fsencode(version)).hexdigest()[:16]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec is not None
        # Dataclasses look their module up while it runs.
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            # The bytecode cache compares only mtime and size, so it can miss an edit.
            exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    if not hasattr(sys.modules[module_name], name):
        raise InputError(f"{file} defines nothing called {name!r}")
    return getattr(sys.modules[module_name], name)


def resolve_references(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: resolve_reference(v) if is_reference(v) else v for k, v in settings.items()}


def compute_file_digest(reference: str) -> str:
    """Return the SHA-256 of the referenced file's content."""
    file = Path(reference.rsplit(":", 1)[0])
    if not file.is_file():
        raise InputError(f"{file}: no such Python file")
    return hashlib.sha256(file.read_bytes()).hexdigest()
