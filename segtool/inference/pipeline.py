"""Reading and writing beside a GPU's work. On a CPU, the network needs all the cores itself."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch

from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.values.conversion import Conversion
from segtool.limits import usable_memory
from segtool.ops.pauses import working_seconds
from segtool.tasks.head import Plane

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 12
_COPIES = 16  # Of its plane, that a job may hold while it decodes, fills, scores and encodes.


class Turns:
    """Threads take turns at a device."""

    def __init__(self, device: torch.device) -> None:
        self._lock, self._device = threading.Lock(), device

    def timed(self, work: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
        """Its result, and its milliseconds without the wait for a turn."""
        # A new thread's own card would be the first.
        card = torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
        with self._lock, card, torch.inference_mode():
            start = working_seconds()
            return work(*arguments), 1000 * (working_seconds() - start)


def workers_for(device: torch.device) -> int:
    return 1 if device.type == "cpu" else min(torch.get_num_threads(), _MOST_WORKERS)


def overlaps(file: ImageFile, workers: int) -> bool:
    """Whether its planes are read, processed and written by a thread each."""
    return workers > 1 and len(file) > 1


def read_planes(file: ImageFile, conversions: list[Conversion], workers: int) -> Iterator[Plane]:
    """There is a conversion for each series."""
    pictures = ahead(map(file.read, range(len(file))), overlaps(file, workers))
    for series, conversion in zip(file.series, conversions, strict=True):
        for picture in islice(pictures, series.planes):
            yield Plane(picture, picture.filled(), series, conversion)


def ahead(items: Iterator[Item], wanted: bool) -> Generator[Item, None, None]:
    """Another thread makes each item while the one before is in use. None may be None."""
    if not wanted:
        yield from items
        return
    with ThreadPoolExecutor(1) as thread:
        following = partial(next, items, None)
        coming = thread.submit(following)
        while (item := coming.result()) is not None:
            coming = thread.submit(following)
            yield item


def side_by_side(
    jobs: Iterable[tuple[Path, Callable[[], Result]]], workers: int
) -> Iterator[Callable[[], Result]]:
    """For each source and its work, in order, what gives the result or raises the failure.

    Pictures are worked on together as far as memory allows. A stack has the calling thread, and the
    machine, to itself, so that Ctrl-C need not wait for its end.
    """
    started: deque[tuple[Future[Result], float]] = deque()
    with ThreadPoolExecutor(workers) as threads:
        for source, work in jobs:
            share = 1.0 if workers == 1 else max(_share_of_memory(source), 1 / workers)
            while started and share + sum(taken for _, taken in started) > 1.001:
                yield started.popleft()[0].result
            if share < 1:
                started.append((threads.submit(work), share))
            else:
                yield work
        while started:
            yield started.popleft()[0].result


def _share_of_memory(source: Path) -> float:
    try:
        file = ImageFile(source)
    except SegtoolError:  # Its work will say so.
        return 0.0
    return 1.0 if len(file) > 1 else _COPIES * file.series[0].plane_bytes / usable_memory()
