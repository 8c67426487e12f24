"""The memory and processors that this process may use, which a container can make few."""

import math
import mmap
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_USAGE = Path("/proc/self/statm")


@cache
def usable_memory() -> int:
    """In bytes, beside what Python and torch had taken when first asked."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    _, resident, shared, *_ = _numbers(_USAGE) or (0, 0, 0)
    return max(min(limits) - (resident - shared) * mmap.PAGESIZE, 0)


def usable_processors() -> int | None:
    """None if there is no quota. More threads than that only take turns at being stopped."""
    counts = []
    for group in _groups("cpu"):
        first = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        counts += [
            math.ceil(n[0] / n[1]) for n in (first, _numbers(group / "cpu.max")) if len(n) == 2
        ]
    return min(counts, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in either version. Only Linux has any."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (_GROUPS / controllers / group for group in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Less "max" and -1, which both mean no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
