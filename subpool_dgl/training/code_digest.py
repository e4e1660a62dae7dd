"""A digest of users' own code, so that an edit to it is noticed."""

import ast
import inspect
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..data.fingerprint import compute_digest

_LIBRARIES = ("abc", "builtins", "dgl", "numpy", "scipy", "subpool_dgl", "torch", "torch_geometric")
# The attributes that every module has, which say nothing about its code.
_BASE_MODULE_ATTRIBUTES = vars(nn.Module()).keys() - {"_modules"}


def compute_code_digest(*values: Any) -> str:
    """Return a digest of their classes, attributes and functions, and of what those reference."""
    return compute_digest(repr(list(_iterate_tokens(values, {}))))


def _iterate_tokens(value: Any, visited: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, Tensor):
        yield compute_digest("", value)
    elif isinstance(value, np.ndarray):
        yield compute_digest(repr(value.tolist()))
    elif id(value) not in visited:
        visited[id(value)] = value
        yield getattr(value, "__name__", type(value).__name__)
        for child in _get_children(value):
            yield from _iterate_tokens(child, visited)


def _get_children(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.CodeType):
        return _describe_code(value)
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, nn.Module):
        return type(value), {
            k: v for k, v in vars(value).items() if k not in _BASE_MODULE_ATTRIBUTES
        }
    module_name = (
        value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    )
    if str(module_name).partition(".")[0] in _LIBRARIES or isinstance(value, types.ModuleType):
        return ()
    if isinstance(value, types.FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        referenced = _find_globals(value.__code__, value.__globals__)
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure, referenced
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if k != "__firstlineno__"}
    return type(value), getattr(value, "__dict__", None)


def _describe_code(code: types.CodeType) -> tuple:
    """Return a function's source without comments or formatting.

    Bytecode is the fallback if the source file is absent, as under `exec`, or was edited after the
    import, and for a lambda, whose source cannot be told from the rest of its line.
    """
    with suppress(OSError, SyntaxError):
        lines = inspect.findsource(code)[0]
        if code.co_name != "<lambda>" and code in _compile_functions("".join(lines)):
            source = inspect.getsource(code)
            # A method is indented, so it parses only as the body of a block.
            return (ast.unparse(ast.parse("if True:\n" * source[0].isspace() + source)),)
    return code.co_code, code.co_consts, code.co_names


@lru_cache(8)
def _compile_functions(source: str) -> list[types.CodeType]:
    """Return the code objects of a module's source, with all nested ones."""
    codes = [compile(source, "", "exec", dont_inherit=True)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return codes


def _find_globals(code: types.CodeType, scope: Mapping[str, Any]) -> list[Any]:
    """Return the globals that the code names, and what it takes from the modules among them."""
    values = [scope[name] for name in code.co_names if name in scope]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    values += [vars(m)[name] for m in modules for name in code.co_names if name in vars(m)]
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return values + [_find_globals(nested_code, scope) for nested_code in nested]
