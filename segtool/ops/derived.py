"""What follows from weights alone, such as a packed filter, worked out once while they stay put."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
Store = dict[Any, Any]

_store: ContextVar[Store | None] = ContextVar("store", default=None)


@contextmanager
def fixed_weights(store: Store | None) -> Iterator[None]:
    """Promises that no weight changes for as long as `store` is used. None promises nothing."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def current_store() -> Store | None:
    return None if torch.compiler.is_compiling() else _store.get()


def derived(make: Callable[..., Result], *arguments: Hashable) -> Result:
    """`make(*arguments)`, which must need no gradient. Tensors and modules count by identity."""
    if (store := current_store()) is None:
        return make(*arguments)
    if (result := store.get(key := (make, *arguments))) is None:
        result = store[key] = make(*arguments)
    return result
