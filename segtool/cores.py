"""Making room for other programs. An OpenMP thread that has to share a core stalls all the others,
so that two threads beside one busy program are three times slower than one."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

WINDOW_SECONDS = 0.15
_SLACK = 0.3  # Of a core. Less than that is the system's own work, or the clock's coarseness.


class Neighbours:
    """How many of this process's cores other programs use. Those that are niced give way."""

    def __init__(self) -> None:
        known = hasattr(os, "sched_getaffinity")
        self._cores = os.sched_getaffinity(0) if known else range(os.cpu_count() or 1)
        self.forget()

    def forget(self) -> None:
        self._last, self._busy = self._clocks(), 0.0

    def busy_cores(self) -> float:
        """On average, over the latest stretch that was long enough to tell."""
        if time.monotonic() - self._last[0] >= WINDOW_SECONDS:
            (then, before), self._last = self._last, self._clocks()
            self._busy = max((self._last[1] - before) / (self._last[0] - then), 0.0)
        return self._busy

    def crowd(self, threads: int) -> bool:
        """Whether they leave too few cores for that many threads."""
        return self._free() < min(threads, len(self._cores))

    def room_for(self, threads: int) -> int:
        """More threads than cores are the user's own arrangement, as under OMP_PROC_BIND."""
        if threads > len(self._cores):
            return threads
        return min(threads, max(self._free(), 1))

    def _free(self) -> int:
        return len(self._cores) - math.ceil(self.busy_cores() - _SLACK)

    def _clocks(self) -> tuple[float, float]:
        try:
            times = psutil.cpu_times(percpu=True)
        except OSError:  # A sandbox may hide them.
            times = []
        used = sum(t.user + t.system for core, t in enumerate(times) if core in self._cores)
        return time.monotonic(), used - time.process_time()


_neighbours = Neighbours()
if hasattr(os, "register_at_fork"):  # A child's own clock starts at zero.
    os.register_at_fork(after_in_child=_neighbours.forget)
_wanted: list[int] = []
"""By each caller below. A Python thread that starts meanwhile inherits a lowered count."""


@contextmanager
def on_free_cores(
    device: torch.device, repeatable: bool = False, neighbours: Neighbours = _neighbours
) -> Iterator[Callable[[], None]]:
    """Gives a function that fits torch's threads to the free cores. Call it as the work goes on.

    The number of threads changes how sums round, so a `repeatable` run keeps them all, and has
    them sleep instead of spin while they wait.
    """
    most, crowd = max([torch.get_num_threads(), *_wanted]), _Crowd()
    _wanted.append(most)

    def fit() -> None:
        threads = neighbours.room_for(most) if device.type == "cpu" else most
        if repeatable:
            crowd.keep(threads < most)
        elif threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    try:
        fit()
        yield fit
    finally:
        crowd.keep(False)
        _wanted.remove(most)
        if most != torch.get_num_threads():
            torch.set_num_threads(most)


class _Crowd:
    """An idle set of OpenMP threads. OpenMP stops spinning once it has more threads than cores."""

    def __init__(self) -> None:
        self._leave: threading.Event | None = None

    def keep(self, wanted: bool) -> None:
        if wanted and not self._leave:
            self._leave = threading.Event()
            threading.Thread(target=self._wait, args=[self._leave], daemon=True).start()
        elif self._leave and not wanted:
            self._leave.set()
            self._leave = None

    @staticmethod
    def _wait(leave: threading.Event) -> None:
        torch.ones(1 << 17)
        leave.wait()
