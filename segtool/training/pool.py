"""The pictures that crops are drawn from at each step.

A small folder is decoded once. A large one passes through a bounded pool, at a pace set by the work
that the steps have done, so decoding takes a fixed small share of the time. What the pool holds
depends only on the step number, which is what lets a resumed run repeat an unbroken one.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from segtool.errors import SegtoolError
from segtool.model.config import Config
from segtool.training.dataset import Dataset, Example

CACHED_PIXELS = 150_000_000
POOL_PIXELS = 100_000_000
_FIRST_PIXELS, _FIRST_PICTURES = 150_000_000, 256
_KEPT_PIXELS, _PIECE_SIDE = 1 << 20, 256  # Of a large picture, as scattered square pieces.
# The network's multiplications that earn the decoding of one pixel: about a tenth of a CPU's time.
_PRICE = {"cpu": 3500.0}
_GPU_PRICE = 35000.0
_PIXELS_PER_FILE = 50_000  # What opening a file costs.


class PoolState(NamedTuple):
    """The pool holds the files at places [first, end) of an endless repeat of the sources."""

    first: int = 0
    end: int = 0
    credit: float = 0.0


class Loaded(NamedTuple):
    pieces: list[Example]
    decoded: int


class Pool:
    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        seed: int,
        state: PoolState,
        device: torch.device,
        repeatable: bool,
    ) -> None:
        """Unless it must be `repeatable`, the pool never waits for a decoder."""
        self._dataset, self._train, self._seed = dataset, config.train, seed
        self._repeatable, self.state = repeatable, state
        self.streaming = dataset.pixels > CACHED_PIXELS
        decoders = max(1, torch.get_num_threads() // 2)
        self._threads = ThreadPoolExecutor(decoders)
        if not self.streaming:
            self.examples = dataset.load_all(config.train)
            self._require_examples()
            return
        work = config.train.batch * config.train.crop**2 * config.model.multiplies_per_pixel
        self._income = work / _PRICE.get(device.type, _GPU_PRICE)
        each = dataset.pixels // len(dataset.sources)
        end = state.end or max(2, min(_FIRST_PICTURES, _FIRST_PIXELS // each))
        with ThreadPoolExecutor(min(4, torch.get_num_threads())) as threads:
            self._held = deque(threads.map(self._load, range(state.first, end)))
        while not any(held.pieces for held in self._held) and end < len(dataset.sources):
            self._held.append(self._load(end))
            end += 1
        self.state = state._replace(end=end)
        self.examples = [piece for held in self._held for piece in held.pieces]
        self._require_examples()
        self._size = sum(map(_pixels, self.examples))
        self._coming: deque[Future[Loaded]] = deque(
            self._threads.submit(self._load, end + i) for i in range(decoders)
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
            self._size += sum(map(_pixels, loaded.pieces))
            while self._size > POOL_PIXELS and len(self._held[0].pieces) < len(self.examples):
                oldest = self._held.popleft().pieces
                del self.examples[: len(oldest)]
                first, self._size = first + 1, self._size - sum(map(_pixels, oldest))
        self.state = PoolState(first, end, credit)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _require_examples(self) -> None:
        if not self.examples:
            raise SegtoolError(f"{self._dataset.folder}: none of its images could be read")

    def _load(self, place: int) -> Loaded:
        sources = self._dataset.sources
        example = self._dataset.load(sources[place % len(sources)], self._train)
        if example is None:
            return Loaded([], 0)
        side = max(_PIECE_SIDE, 2 * self._train.crop)
        if _pixels(example) <= max(_KEPT_PIXELS, side**2):
            return Loaded([example], _pixels(example))
        rng = np.random.default_rng([self._seed, place])
        pieces = [random_crop(example, side, rng) for _ in range(max(1, _KEPT_PIXELS // side**2))]
        return Loaded([piece.copy() for piece in pieces], _pixels(example))


def random_crop(example: Example, side: int, rng: np.random.Generator) -> Example:
    height, width = example.picture.size
    top, left = (int(rng.random() * (max(length - side, 0) + 1)) for length in (height, width))
    return example.crop(slice(top, top + side), slice(left, left + side))


def _pixels(example: Example) -> int:
    height, width = example.picture.size
    return height * width * (2 if example.target else 1)
