"""Codecs for settings: built-in samplers by their parameters, and a user's code by its name."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import InputError
from ..sampling import KHop, RandomWalk, Sampler
from ..settings import Steps
from ..training.metrics import Metric

# By stored kind: the sampler class, and the constructor parameters that are stored.
SAMPLERS: Mapping[str, tuple[Callable[..., Sampler], tuple[str, ...]]] = frozendict(
    khop=(KHop, ("k", "direction", "max_neighbors", "seed", "max_bytes")),
    random_walk=(
        RandomWalk,
        ("length", "walks", "direction", "symmetric", "seed", "max_bytes", "weight"),
    ),
)

# The backbone, sampler and pooling that a user passes to `load_model`, since a file holds no code.
type CustomComponents = Mapping[str, object]


def serialize_setting(value: Any) -> Any:
    """Return the JSON form of one setting's value."""
    for kind, (sampler_class, keys) in SAMPLERS.items():
        if type(value) is sampler_class:
            return {"kind": kind, **{key: getattr(value, key) for key in keys}}
    if isinstance(value, Steps):
        return {"kind": "steps", "count": int(value)}
    if isinstance(value, Metric):
        return value.name
    if isinstance(value, Mapping):
        return {str(name): item for name, item in value.items()}
    return {"own": getattr(value, "__name__", type(value).__name__)} if callable(value) else value


def deserialize_setting(name: str, stored: Any, components: CustomComponents) -> Any:
    """Return the value of the setting `name`. Raise if it needs a component that is not given."""
    match stored:
        case {"kind": "steps", "count": count}:
            return Steps(count)
        case {"kind": str(kind)} if kind in SAMPLERS:
            sampler_class, keys = SAMPLERS[kind]
            return sampler_class(**{key: stored[key] for key in keys if key in stored})
        case {"own": str(code_name)}:
            if components[name] is None:
                raise InputError(
                    f"the model has your own {name} ({code_name}), and a file holds no code: "
                    f"open it with sp.load_model(path, {name}=...)"
                )
            return components[name]
    return stored
