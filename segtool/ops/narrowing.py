"""Leave for the CPU's convolutions to multiply in 16-bit integers, where that is faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_allowed: ContextVar[bool] = ContextVar("integer_products", default=False)


@contextmanager
def integer_products(allowed: bool = True) -> Iterator[None]:
    """Tensors stay float32. A layer's error is about a thousandth of its values nearby."""
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def may_narrow() -> bool:
    return _allowed.get()
