"""A clock that stands still while kernels compile, which is no part of a budget or a timing."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_paused = 0.0


def paused_seconds() -> float:
    return _paused


def working_seconds() -> float:
    return time.perf_counter() - _paused


@contextmanager
def pause() -> Iterator[None]:
    """One pause may hold another."""
    global _paused
    start = working_seconds()
    try:
        yield
    finally:
        _paused += working_seconds() - start
