"""Imports what a command needs, in less time."""

import gc
import sys
from importlib import import_module


def load_libraries() -> None:
    """Does nothing in a program that has torch already, since that process is not ours to tune."""
    if "torch" in sys.modules:
        return
    # Modules are never garbage, yet the collector would walk them time and again, and at exit.
    gc.disable()
    try:
        import_module("..evaluation.loading", __package__)
        _import_without("lightgbm", "sklearn")
    finally:
        gc.freeze()
        gc.enable()


def _import_without(name: str, optional: str) -> None:
    """LightGBM imports scikit-learn where it is installed, for wrappers that we do not use."""
    is_hidden = sys.modules.setdefault(optional, None) is None  # type: ignore[arg-type]
    try:
        import_module(name)
    finally:
        if is_hidden:
            del sys.modules[optional]
