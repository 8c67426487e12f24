"""Numbers through a range coder. One body of code both writes and reads: each method takes the
value if it is writing and None if it is reading, and gives the value back."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from isal.isal_zlib import crc32
from torch import Tensor

from segtool.codec import tables
from segtool.codec.context import FRACTION
from segtool.codec.distribution import NARROWEST, PER_OCTAVE, PLAIN, TABLES, table_of
from segtool.ops import range_coder

LARGEST = tables.LARGEST // 2
"""Of a value."""
_REACHES = np.minimum(2 + (6 << np.arange(TABLES) // 8 // PER_OCTAVE >> -NARROWEST), PLAIN)
_MOST_WAITING = 1 << 22


class Stream:
    """Raises ValueError on reading what cannot have been written."""

    def __init__(self, stored: bytes | None = None) -> None:
        self.reads, self._check, self._bytes = stored is not None, 0, len(stored or b"")
        self._waiting: list[Callable[[], object]] = []
        self._waiting_values = 0
        self._coder: Any = range_coder.Writer() if stored is None else range_coder.Reader(stored)

    def check(self) -> None:
        """A checksum of the symbols so far shows that the reader had the writer's odds."""

        def write() -> None:
            self._evenly(np.array([self._check % tables.LARGEST]), np.array([tables.LARGEST]))

        if not self.reads:
            self._later(1, write)
        elif self._check % tables.LARGEST != self.number(None, tables.LARGEST):
            raise ValueError("it does not decode to what was encoded")

    def finish(self) -> bytes:
        self._flush()
        return bytes(self._coder.finish())

    def number(self, given: int | None, limit: int) -> int:
        """From 0, and under a limit from 2 to 2^24 - 1."""
        return int(self._symbols(np.array([given or 0]), self._evenly, np.array([limit]))[0])

    def count(self, given: int | None) -> int:
        """Any number under 2^32, in fewer bits the smaller it is."""
        length, number = self.number((given or 0).bit_length(), 33), 0
        for shift in range(0, length, 16):
            limit = 1 << min(length - shift, 16)
            number += self.number(((given or 0) >> shift) % limit, limit) << shift
        return number

    def choices(self, given: np.ndarray | None, count: int, kinds: int) -> np.ndarray:
        """Independent numbers under `kinds`, after their histogram."""
        shares = np.zeros(kinds, int) if given is None else np.bincount(given, minlength=kinds)
        weights = [self.number(share * 1023 // max(count, 1), 1024) + 0.5 for share in shares]
        return self._symbols(given, self._runs, [range_coder.table(np.array(weights))], [0, count])

    def array(self, given: np.ndarray | None, dtype: Any, most: int) -> np.ndarray:
        """Up to `most` numbers of any type. All their first bytes are deflated, then the next."""
        dtype = np.dtype(dtype).newbyteorder("<")
        if given is not None:
            planes = given.astype(dtype).reshape(-1, 1).view(np.uint8).T
            given = np.frombuffer(zlib.compress(planes.tobytes(), wbits=-15), np.uint8)
        if (size := self.count(None if given is None else len(given))) > self._bytes and self.reads:
            raise ValueError("it is cut short")
        try:
            deflated = self._symbols(given, self._evenly, np.full(size, 256, np.int32)).astype(
                np.uint8
            )
            data = zlib.decompressobj(-15).decompress(deflated.data, most * dtype.itemsize)
        except zlib.error as error:
            raise ValueError("it cannot be inflated") from error
        planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1)
        return planes.T.copy().view(dtype).ravel().astype(dtype.newbyteorder("="))

    def smooth(self, given: np.ndarray | None, size: tuple[int, int]) -> np.ndarray:
        """A small picture, as steps along a path that runs down one column and up the next."""
        path = np.arange(size[0] * size[1]).reshape(size).T
        path[1::2] = path[1::2, ::-1].copy()
        steps = None if given is None else np.diff(given.ravel()[path.ravel()], prepend=np.int32(0))
        first = self.count(None if steps is None else int(steps[0]) * 2 ^ -int(steps[0] < 0))
        mean = 0 if steps is None else np.abs(steps[1:]).sum() / max(path.size - 1, 1)
        table = self.number(table_of(0.55 * mean + 0.1, 1), TABLES)
        odds = np.array([[0], [0], [0], [table]], np.int32).repeat(path.size - 1, 1)
        rest: Any = self.values(None if steps is None else steps[1:], odds) if path.size > 1 else []
        out = np.empty(path.size, np.int32)
        out[path.ravel()] = np.cumsum([first >> 1 ^ -(first & 1), *rest], dtype=np.int64).clip(
            -LARGEST, LARGEST
        )
        return out.reshape(size)

    def values(
        self,
        given: np.ndarray | None,
        odds: np.ndarray,
        base: np.ndarray | None = None,
        top: int = 0,
    ) -> np.ndarray:
        """With `ops.odds` for each. Added to a `base`, they lie from 0 to `top`."""
        if given is None:
            return self._values(None, odds, base, top)
        self._later(len(given), partial(self._values, given, odds, base, top))
        return given

    def _flush(self) -> None:
        for write in self._waiting:
            write()
        self._waiting, self._waiting_values = [], 0

    def _later(self, count: int, write: Callable[[], object]) -> None:
        """An attempt at a PSNR may be thrown away, and then need never be written."""
        self._waiting.append(write)
        self._waiting_values += count
        if self._waiting_values > _MOST_WAITING:
            self._flush()

    def _values(
        self, given: np.ndarray | None, odds: np.ndarray, base: np.ndarray | None, top: int
    ) -> np.ndarray:
        mean, table, room = odds[0], odds[3], None
        centre = mean + (1 << FRACTION - 1) >> FRACTION
        if base is None:
            side = offsets = (mean + (1 << FRACTION - 1) & (1 << FRACTION) - 1) - (
                1 << FRACTION - 1
            )
        else:
            below = np.minimum(np.maximum(centre + base, 0), top)
            centre, above = below - base, top - below
            offsets, nearest = mean - (centre << FRACTION), np.minimum(below, above)
            room = (nearest + 1) * (nearest < (_REACHES.take(table) if top >= PLAIN else PLAIN))
            side = np.where(room, above - below, offsets)
        # Mirrored so that the mean lies above the centre or, where one is near, the bound below it.
        signs = side >> 31 | 1
        keys = tables.keys_of(table, offsets * signs, room)
        order, kinds, starts = _grouped(keys)
        edges = tables.tables_for(kinds, PLAIN if base is None else top)
        if given is not None:
            self._write_misses(((given - centre) * signs).take(order), edges, starts)
            return given
        misses = np.empty_like(centre)
        misses[order] = self._read_misses(edges, starts)
        return np.asarray(misses * signs + centre)

    def _write_misses(self, misses: np.ndarray, edges: list[Tensor], starts: np.ndarray) -> None:
        symbols, wide = tables.symbols_of(misses)
        self._runs(symbols, edges, starts)
        if len(wide):
            sizes = tables.SIZES.take(symbols[wide])
            self._evenly(np.abs(misses[wide]) & sizes - 1, sizes)

    def _read_misses(self, edges: list[Tensor], starts: np.ndarray) -> np.ndarray:
        symbols = self._runs(None, edges, starts)
        misses = tables.STARTS.take(symbols)
        if len(wide := np.flatnonzero(symbols >= tables.FIRST_WIDE)):
            rest = self._evenly(None, tables.SIZES.take(symbols[wide]))
            misses[wide] += np.sign(misses[wide]) * rest
        return misses

    def _symbols(
        self, given: np.ndarray | None, code: Callable[..., np.ndarray], *odds: object
    ) -> np.ndarray:
        if self.reads or given is None:
            return code(None, *odds)
        self._later(len(given), partial(code, symbols := given.astype(np.int32), *odds))
        return symbols

    def _runs(self, given: np.ndarray | None, *odds: object) -> np.ndarray:
        return self._coded(self._coder.runs, given, *odds)

    def _evenly(self, given: np.ndarray | None, sizes: np.ndarray) -> np.ndarray:
        return self._coded(self._coder.evenly, given, sizes)

    def _coded(self, code: Callable[..., Any], given: Any, *odds: object) -> np.ndarray:
        if given is None:
            given = code(*odds)
        else:
            code(given, *odds)
        self._check = crc32(given.astype("<i4", copy=False).data, self._check)
        return np.asarray(given)


def _grouped(keys: np.ndarray) -> tuple[np.ndarray, list[int], np.ndarray]:
    """The coder takes runs of symbols that share a table. This gives the stable order that puts
    like keys together, those that occur, and where each one's run starts and the last ends."""
    bits = len(keys).bit_length()
    kind: Any = np.uint32 if int(keys.max()) < 1 << 32 - bits else np.uint64
    ranked = keys.astype(kind) << kind(bits) | np.arange(len(keys), dtype=kind)
    ranked.sort()
    keys = ranked >> kind(bits)
    starts = np.concatenate([[0], (keys[1:] != keys[:-1]).nonzero()[0] + 1, [len(keys)]])
    return (ranked & kind((1 << bits) - 1)).astype(np.intp), keys[starts[:-1]].tolist(), starts
