"""The exception types for invalid input, and the validators that raise them."""

import math
import numbers
import warnings
from collections.abc import Callable, Collection


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and the fix."""


class TooLargeError(InputError, MemoryError):
    """A result that would not fit in the memory allowed for it."""


class Note(UserWarning):
    """A warning that reports how the input was interpreted, and requires no action."""


def emit_note(text: str) -> None:
    warnings.warn(text, Note, stacklevel=1)


def check_count(name: str, value: object, low: int, high: int | None = None) -> None:
    """Raise InputError unless `value` is an integer in [low, high]."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or not low <= int(value) <= (math.inf if high is None else high):  # type: ignore[call-overload]
        bounds = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")


def check_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Raise InputError unless `value` is a finite number in [low, high]."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (math.isfinite(number) and low <= number <= high):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a number {bounds}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")


def allow_none(check: Callable[[str, object], None]) -> Callable[[str, object], None]:
    """Return a validator that accepts None, and passes any other value to `check`."""
    return lambda name, value: None if value is None else check(name, value)
