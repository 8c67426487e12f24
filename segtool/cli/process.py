"""Settings that suit segtool's own process, and that importing the library leaves alone."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from segtool.errors import SegtoolError, SegtoolWarning, first_line

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def prepare_process() -> None:
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory: faulting a large tensor's pages in costs three times a copy of it.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Torch then asks for huge pages.
    gc.set_threshold(100_000)  # Or a quarter of importing torch goes on looking for garbage.
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)  # Or leaving takes half a second, to collect all of torch.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A file's name may be any bytes.
    # Decoders remark on oddities that need no action. What stops them is reported as an error.
    warnings.filterwarnings("ignore", module="PIL")
    for name in "tifffile", "imagecodecs", "PIL", "matplotlib":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")


@contextmanager
def remarks_as_lines() -> Iterator[None]:
    """Each of segtool's own warnings is printed once, with no file name or line of code."""
    usual, said = warnings.showwarning, set[str]()

    def show(message: Any, category: Any, *rest: Any) -> None:
        from segtool.cli.output import say

        if category is not SegtoolWarning:
            usual(message, category, *rest)
        elif str(message) not in said:
            said.add(str(message))
            say("warning", str(message))

    with warnings.catch_warnings(action="always", category=SegtoolWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


class QuietStderr:
    """Drops libpng's remarks on valid files, which imagecodecs prints rather than logs."""

    def __init__(self) -> None:
        self._stream = sys.stderr

    def write(self, text: str) -> int:
        return len(text) if text.startswith("PNG warning") else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def explain(error: Exception) -> str | None:
    """One line for a failure that the user can put right. None for a bug, which keeps its trace."""
    text = first_line(error)
    if isinstance(error, SegtoolError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {text}" if error.filename else text
    if type(error).__name__ == "OutOfMemoryError":
        return "the GPU ran out of memory: use a smaller batch, crop, --size or --tile"
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in text:
        return "out of memory: use a smaller batch, crop, --size or --tile"
    if type(error).__name__ == "InductorError":
        return f"torch.compile failed here: {text}"
    return None
