"""Works around PyG 2.8.1's two faults on Python 3.15 and torch 2.16, for tests and benchmarks."""

from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, get_type_hints

import torch
lazy from torch_geometric import inspector


def patch_pyg() -> None:
    """Patch PyG in this process, if it is installed. Call this before `import torch_geometric`."""
    if find_spec("torch_geometric") is None:
        return
    # torch 2.16 removed this decorator, which PyG applies on import.
    vars(torch.jit).setdefault("script", lambda function: function)
    # PyG calls `typing._eval_type` without `type_params`, which Python 3.15 requires.
    inspector.eval_type = _evaluate_annotation


def _evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, namespace, include_extras=True)["value"]
