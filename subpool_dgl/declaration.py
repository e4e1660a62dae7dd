"""Setting declarations, from which command-line flags, help and lists of settings are derived."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Declaration:
    """The metadata of one setting.

    Attributes:
        stage: the stage of a job that it controls, which is also its group in `--help`.
        help: the flag's help text, or None if the setting has no flag.
        flag, metavar: override those derived from the setting's name and type.
        stored: whether it is saved with a model or result. False if it only affects execution.
        per_graph: whether it may be overridden for a graph that a saved model predicts.
        check: called with the name and the value; raises InputError if the value is invalid.
    """

    stage: str
    help: str | None
    flag: str | None = None
    metavar: str | None = None
    stored: bool = True
    per_graph: bool = False
    check: Callable[[str, Any], None] | None = None


def setting(default: Any, stage: str, help: str | None, **details: Any) -> Any:
    """Return a dataclass field with a `Declaration`, whose other attributes are `details`."""
    return field(default=default, metadata={"declaration": Declaration(stage, help, **details)})


def get_declarations(settings_class: type) -> dict[str, Declaration]:
    """Return a dataclass's declarations by field name, even of fields that a subclass redefines."""
    return {
        f.name: f.metadata["declaration"]
        for cls in reversed(settings_class.__mro__)
        if hasattr(cls, "__dataclass_fields__")
        for f in fields(cls)
        if "declaration" in f.metadata
    }
