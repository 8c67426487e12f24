"""The pictures that crops are drawn from at each step.

A small folder is decoded once. A large one passes through a bounded cache, at a pace set by the
work that the steps have done, so decoding takes a fixed small share of the time. What it holds
depends only on the step number, which is what lets a resumed run repeat an unbroken one.
"""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.data.example import Example, Prepare
from segtool.limits import usable_memory
from segtool.model import costs

WHOLE_BYTES, ROLLING_BYTES = 450_000_000, 300_000_000
_FIRST_PIXELS, _FIRST_PICTURES = 150_000_000, 256
_KEPT_PIXELS, _PIECE_SIDE = 1 << 20, 256  # Of a large picture, as scattered square pieces.
# The network's multiplications that earn the decoding of one pixel: about a tenth of a CPU's time.
_PRICE = 3500.0
_PIXELS_PER_FILE = 50_000  # What opening a file costs.


class CacheState(NamedTuple):
    """The cache holds the files at places [first, end) of an endless repeat of the sources."""

    first: int = 0
    end: int = 0
    credit: float = 0.0


class Loaded(NamedTuple):
    pieces: list[Example]
    decoded: int


class Cache:
    def __init__(
        self,
        dataset: Dataset,
        prepare: Prepare,
        config: Config,
        seed: int,
        state: CacheState,
        repeatable: bool,
    ) -> None:
        """Unless it must be `repeatable`, the cache never waits for a decoder."""
        self._dataset, self._seed = dataset, seed
        self._prepare, self._repeatable, self.state = prepare, repeatable, state
        self.channels = max(kind.channels for kind in dataset.inputs)
        """The most that a picture has."""
        self._reduction = config.model.cached_shrink**2
        # A zoomed crop of a shrinking model spans nearly three times its own side.
        self._side = max(_PIECE_SIDE, (2 + (config.model.shrink > 1)) * config.train.crop)
        room = 1 << (max(usable_memory(), 4) // 4).bit_length() - 1  # The same on every start.
        self.streaming = dataset.nbytes // self._reduction > min(WHOLE_BYTES, room)
        self._capacity = min(ROLLING_BYTES, room)
        decoders = max(1, torch.get_num_threads() // 2)
        self._threads = ThreadPoolExecutor(decoders)
        if not self.streaming:
            self.examples = dataset.required(dataset.load_all(prepare))
            return
        work = config.train.batch * config.train.crop**2 * costs.multiplies_per_pixel(config.model)
        self._income = work / _PRICE
        each = max(dataset.pixels // len(dataset.sources), 1)
        fitting = self._capacity // (min(each, _KEPT_PIXELS) * dataset.nbytes // dataset.pixels)
        end = state.end or max(2, min(_FIRST_PICTURES, _FIRST_PIXELS // each, fitting))
        with ThreadPoolExecutor(min(4, torch.get_num_threads())) as threads:
            self._held = deque(threads.map(self._load, range(state.first, end)))
        while not any(held.pieces for held in self._held) and end < len(dataset.sources):
            self._held.append(self._load(end))
            end += 1
        self.state = state._replace(end=end)
        self.examples = dataset.required([piece for held in self._held for piece in held.pieces])
        self._size = _bytes(self.examples)
        self._coming: deque[Future[Loaded]] = deque(
            self._threads.submit(self._load, end + i) for i in range(decoders)
        )

    @cached_property
    def largest(self) -> tuple[int, int]:
        """No picture is higher or wider. It is the same in every process, and on resuming."""
        if self.streaming:
            sizes = [-(-length // math.isqrt(self._reduction)) for length in self._dataset.largest]
        else:
            sizes = np.max([example.size for example in self.examples], 0).tolist()
        return sizes[0], sizes[1]

    @property
    def read(self) -> int:
        """How many of the sources it has got to."""
        return (
            min(self.state.end, len(self._dataset.sources))
            if self.streaming
            else len(self.examples)
        )

    def advance(self) -> None:
        """Call once per step."""
        if not self.streaming:
            return
        first, end, credit = self.state
        credit = min(credit, 0) + self._income
        while credit > 0 and (self._repeatable or self._coming[0].done()):
            loaded = self._coming.popleft().result()
            end, credit = end + 1, credit - loaded.decoded - _PIXELS_PER_FILE
            self._coming.append(self._threads.submit(self._load, end + len(self._coming)))
            self._held.append(loaded)
            self.examples += loaded.pieces
            self._size += _bytes(loaded.pieces)
            while self._size > self._capacity and len(self._held[0].pieces) < len(self.examples):
                oldest = self._held.popleft().pieces
                del self.examples[: len(oldest)]
                first, self._size = first + 1, self._size - _bytes(oldest)
        self.state = CacheState(first, end, credit)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _load(self, place: int) -> Loaded:
        sources = self._dataset.sources
        example = self._dataset.load(sources[place % len(sources)], self._prepare)
        if example is None:
            return Loaded([], 0)
        side, decoded = self._side, _pixels(example) * self._reduction
        if _pixels(example) <= max(_KEPT_PIXELS, side**2):
            return Loaded([example], decoded)
        rng = np.random.default_rng([self._seed, place])
        pieces = [example.random_crop(side, rng) for _ in range(max(1, _KEPT_PIXELS // side**2))]
        return Loaded([piece.copy() for piece in pieces], decoded)


def _pixels(example: Example) -> int:
    height, width = example.size
    return height * width * (1 if example.target is None else 2)


def _bytes(examples: list[Example]) -> int:
    return sum(example.nbytes for example in examples)
