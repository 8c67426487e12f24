"""Symbols as few bytes, by their odds. It runs on the CPU, on NumPy's arrays.
`reference/range_coder.py` has the arithmetic."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.ops.records import OPS, Backend, Op, Sample, launchers
from segtool.ops.reference.range_coder import TOTAL

_WIDEST = (1 << 64) - 1
_SEARCHED = 16  # The kernel compares that many edges at once, and may run past the last.


def table(weights: np.ndarray) -> Tensor:
    """Each symbol gets one of the TOTAL units, and the weights share out the rest."""
    sums = np.cumsum(weights, dtype=np.float64)
    edges = np.full(len(sums) + _SEARCHED, TOTAL, np.int32)
    shares = sums[:-1] * ((TOTAL - len(sums)) / sums[-1])
    edges[0], edges[1 : len(sums)] = 0, shares.astype(np.int32) + np.arange(1, len(sums))
    return torch.from_numpy(edges)


class Writer:
    def __init__(self, backend: str = "cpu") -> None:
        self._launch: Any = launchers(backend)
        self._state, self._words = np.array([0, _WIDEST, 0], np.uint64), np.empty(0, np.uint32)

    def runs(self, symbols: np.ndarray, tables: Sequence[Tensor], starts: Sequence[int]) -> None:
        """The nth table serves the symbols from `starts[n]` up to `starts[n + 1]`. All the tables
        are of one size."""
        given = _checked(symbols, tables[0].numel() - _SEARCHED)
        self._launch.write_runs(*self._room(len(symbols)), given, tables, _tensor(starts, np.int64))

    def evenly(self, symbols: np.ndarray, sizes: np.ndarray) -> None:
        """Each is as likely to be any number under its size, which is from 1 to TOTAL."""
        given = _checked(symbols, sizes)
        self._launch.write_evenly(*self._room(len(symbols)), given, _tensor(sizes))

    def finish(self) -> bytes:
        if self._state[1] != _WIDEST:
            self._launch.seal(*self._room(2))
        return self._words[: self._state[2]].astype("<u4").tobytes()

    def _room(self, count: int) -> tuple[Tensor, Tensor]:
        if (needed := int(self._state[2]) + count) > len(self._words):
            self._words = np.append(self._words, np.empty(needed, np.uint32))
        return torch.from_numpy(self._state), torch.from_numpy(self._words)


class Reader:
    """Mirrors `Writer`. Raises ValueError on what no writer can have made."""

    def __init__(self, stored: bytes, backend: str = "cpu") -> None:
        self._launch: Any = launchers(backend)
        words = np.frombuffer(stored + bytes(8), "<u4").astype(np.uint32)
        state = np.array([int(words[0]) << 32 | int(words[1]), _WIDEST, 2], np.uint64)
        self._held = torch.from_numpy(state), torch.from_numpy(words)

    def runs(self, tables: Sequence[Tensor], starts: Sequence[int]) -> np.ndarray:
        return self._read(self._launch.read_runs, starts[-1], tables, _tensor(starts, np.int64))

    def evenly(self, sizes: np.ndarray) -> np.ndarray:
        return self._read(self._launch.read_evenly, len(sizes), _tensor(sizes))

    def _read(self, launcher: Any, count: int, *odds: object) -> np.ndarray:
        symbols = np.empty(count, np.int32)
        if not launcher(*self._held, torch.from_numpy(symbols), *odds):
            raise ValueError("its symbols are not valid")
        return symbols


def _checked(symbols: np.ndarray, sizes: np.ndarray | int) -> Tensor:
    if ((symbols < 0) | (symbols >= sizes)).any():
        raise ValueError("range coder: a symbol lies outside its table")
    return _tensor(symbols)


def _tensor(values: Any, dtype: type = np.int32) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype))


def _samples(x: Tensor) -> Iterator[Sample]:
    def run(backend: str, x: Tensor) -> Tensor:
        symbols = (x.detach().flatten().sigmoid() * 39).int().cpu().numpy()
        (writer := Writer(backend)).runs(symbols, [table(np.arange(40))], [0, len(symbols)])
        return torch.tensor([*writer.finish()])

    yield Sample("range coder", x, partial(run, "cpu"), partial(run, "reference"))


OPS["range_coder"] = Op(
    ("write_runs", "read_runs", "write_evenly", "read_evenly", "seal"),
    _samples,
    {"cpu": Backend((torch.int32,))},
)
