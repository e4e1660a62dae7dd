"""Memoization on immutable objects."""

import copy
from collections.abc import Callable, Hashable
from typing import Any, Self

import torch


class Cache:
    """Stores values that are computed from an immutable object. Copies and pickles omit them."""

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        # A traced graph must not depend on which values happen to be cached.
        if torch.compiler.is_dynamo_compiling():
            return compute()
        cache = self.__dict__.setdefault("_cache", {})
        if key not in cache:
            # A tensor that is created in inference mode can never take part in training.
            with torch.inference_mode(False):
                cache[key] = compute()
        return cache[key]

    def copy_without_cache(self) -> Self:
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_cache"}
