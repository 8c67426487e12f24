"""Pictures on the device that trains, for it to cut its own crops from.

They lie end to end, a row for each pixel. A crop of any picture, flipped or turned in any way, is
then the sum of an offset for each of its rows and one for each of its columns. The host works out
those few numbers, and the device gathers the pixels.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.devices import CPU
from segtool.images.values.tensors import sent

_OUTSIDE = -(1 << 40)
_LARGEST_PINNED = 1 << 24  # Bytes. Torch never gives pinned memory back.


class Piece(NamedTuple):
    layers: dict[str, np.ndarray]
    """Each is (height, width, channels)."""
    facts: Any = None
    """What its sampler must know of it."""
    share: float = 1.0
    """Of the crops, relative to other pieces."""

    @property
    def size(self) -> tuple[int, int]:
        height, width, _ = next(iter(self.layers.values())).shape
        return height, width

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def bytes_per_pixel(self) -> int:
        return sum(layer.shape[2] * layer.itemsize for layer in self.layers.values())


class Held(NamedTuple):
    """Each piece that a buffer holds, with the fixed ones first."""

    starts: np.ndarray
    sizes: np.ndarray
    shares: np.ndarray
    """Each is summed with those before it."""
    facts: list[Any]


class CropBuffer:
    def __init__(
        self,
        like: Piece,
        pixels: int,
        padding: dict[str, float],
        device: torch.device,
        fixed: Sequence[Piece] = (),
        most: float = math.inf,
    ) -> None:
        """With room for that many `pixels`, in at `most` so many pieces, beside the `fixed` ones
        that it never drops. What lies beyond an edge reads as that layer's `padding`, or zero."""
        self._end = 1 + sum(piece.pixels for piece in fixed) + pixels
        self._layers = {}
        for name, layer in like.layers.items():
            dtype = getattr(torch, layer.dtype.name)
            self._layers[name] = torch.empty(self._end, layer.shape[2], dtype=dtype, device=device)
            self._layers[name][0] = padding.get(name, 0)
        self._starts, self._next, self._most = deque[int](), 1, math.inf
        self._table, self._facts = np.empty((0, 4)), list[Any]()
        self._added: list[tuple[float, ...]] = []
        """Rows that the table lacks so far. Making it again for each piece would be slow."""
        for piece in fixed:
            self.add(piece._replace(share=0))
        self._first, self.fixed, self._most = self._next, len(fixed), most
        self._starts.clear()

    @property
    def held(self) -> Held:
        if self._added:
            table, self._added = np.r_[self._table, self._added], []
            dropped = slice(self.fixed, len(table) - len(self._starts))
            del self._facts[dropped]
            self._table = table = np.delete(table, dropped, 0)
            places = table[:, :3].astype(np.int64)
            self._held = Held(places[:, 0], places[:, 1:], table[:, 3].cumsum(), self._facts)
        return self._held

    def pick(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Pieces by their shares, and no fixed one."""
        return self.held.shares.searchsorted(rng.random(count) * self.held.shares[-1], "right")

    def fits(self, piece: Piece) -> bool:
        """Whether it would go in behind the last."""
        return self._next + piece.pixels <= self._end

    def add(self, piece: Piece) -> None:
        """Drops the oldest pieces to make room. Work that is queued on the device comes first."""
        if not self.fits(piece):
            while self._starts and self._starts[0] >= self._next:
                self._starts.popleft()
            self._next = self._first
        start, self._next = self._next, self._next + piece.pixels
        while self._starts and (
            start <= self._starts[0] < self._next or len(self._starts) >= self._most
        ):
            self._starts.popleft()
        for name, layer in piece.layers.items():
            into = self._layers[name][start : self._next]
            into.copy_(
                sent(layer, CPU if layer.nbytes > _LARGEST_PINNED else into.device).flatten(0, 1)
            )
        self._starts.append(start)
        self._added.append((start, *piece.size, piece.share))
        self._facts.append(piece.facts)

    def clear(self) -> None:
        self._starts.clear()
        self._next = self._first

    def lines(self, pieces: np.ndarray, places: np.ndarray, turns: np.ndarray | int) -> np.ndarray:
        """Offsets for `gather`, of the (crops, 2, n) rows and columns of those pieces. A negative
        place lies outside. Where a turn swaps the axes, so does this."""
        held = self.held
        offsets = places.astype(np.int64)
        offsets[:, 0] = offsets[:, 0] * held.sizes[pieces, 1:] + held.starts[pieces, None]
        return swapped(np.where(places < 0, _OUTSIDE, offsets), turns)

    def gather(self, rows: Tensor, columns: Tensor, only: str | None = None) -> dict[str, Tensor]:
        """Each layer, or `only` that one, as channels_last (crops, channels, rows, columns)."""
        at = (rows[:, :, None] + columns[:, None]).clamp_(min=0)
        names = [only] if only else self._layers
        return {name: self._layers[name][at].permute(0, 3, 1, 2) for name in names}


def swapped(pairs: np.ndarray, turns: np.ndarray | int) -> np.ndarray:
    """(crops, 2, n), with the two axes changed over where a turn does that."""
    return np.where(np.reshape(turns, (-1, 1, 1)) & 4, pairs[:, ::-1], pairs)


def turned_steps(lengths: np.ndarray, count: int, turns: np.ndarray) -> np.ndarray:
    """(crops, 2, count): along each axis of a crop of those (crops, 2) `lengths`, the place that
    `turned` puts first, second and so on. Beyond its length, the place is negative."""
    flips = swapped(turns[:, None, None] & np.array([[1], [2]]), turns)
    steps, lengths = np.arange(count), lengths[..., None]
    return np.where(steps < lengths, np.where(flips, lengths - 1 - steps, steps), -1)
