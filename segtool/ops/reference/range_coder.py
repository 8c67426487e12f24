"""A range coder in Python's integers, which defines every bit that the kernel writes.

Each symbol narrows an interval to its own part of 2^24 equal units. `state` holds the interval's
low end and its width, in 64 bits each, and the number of 32-bit words so far. When the width
falls under 2^32, the top half of the low end becomes a word, into which later sums may carry. In
place of the low end, a reader keeps how far above it the stored number lies. Its words end in a
zero, which stands for all that follow, and it returns whether the symbols were valid.

A table holds where each symbol's part starts, and then 2^24. The nth table serves the symbols from
`starts[n]` up to `starts[n + 1]`. Without one, a symbol is under its size, all parts are equal,
and the last also gets what is left over.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from torch import Tensor

BITS = 24
TOTAL, _WORD = 1 << BITS, 1 << 32


def write_runs(
    state: Tensor, words: Tensor, symbols: Tensor, tables: Sequence[Tensor], starts: Tensor
) -> None:
    _write(state, words, symbols, _runs(tables, starts))


def read_runs(
    state: Tensor, words: Tensor, symbols: Tensor, tables: Sequence[Tensor], starts: Tensor
) -> bool:
    return _read(state, words, symbols, _runs(tables, starts))


def write_evenly(state: Tensor, words: Tensor, symbols: Tensor, sizes: Tensor) -> None:
    _write(state, words, symbols, map(_even, sizes.tolist()))


def read_evenly(state: Tensor, words: Tensor, symbols: Tensor, sizes: Tensor) -> bool:
    return _read(state, words, symbols, map(_even, sizes.tolist()))


def seal(state: Tensor, words: Tensor) -> None:
    """Adds a word that lies in the interval, and a zero if what follows could take it outside."""
    low, width, place = state.tolist()
    word = _carried(low + _WORD - 1, words, place) // _WORD
    for each in [word, 0] if word == (low + width) // _WORD % _WORD else [word]:
        words.numpy()[place], place = each, place + 1
    state.numpy()[2] = place


def _runs(tables: Sequence[Tensor], starts: Tensor) -> Iterator[Sequence[int]]:
    for table, count in zip(tables, starts.diff().tolist(), strict=True):
        yield from [table.tolist()[: int((table < TOTAL).sum())]] * count


def _even(size: int) -> Sequence[int]:
    return range(0, TOTAL, TOTAL // size)[:size]


def _part(edges: Sequence[int], symbol: int, width: int) -> tuple[int, int]:
    stop = edges[symbol + 1] if symbol + 1 < len(edges) else TOTAL
    return (width >> BITS) * edges[symbol], (width >> BITS) * (stop - edges[symbol])


def _carried(low: int, words: Tensor, place: int) -> int:
    carry, low = divmod(low, _WORD**2)
    while carry:
        place -= 1
        carry, words.numpy()[place] = divmod(int(words.numpy()[place]) + 1, _WORD)
    return low


def _write(state: Tensor, words: Tensor, symbols: Tensor, tables: Iterable[Sequence[int]]) -> None:
    low, width, place = state.tolist()
    for symbol, edges in zip(symbols.tolist(), tables, strict=True):
        start, width = _part(edges, symbol, width)
        low = _carried(low + start, words, place)
        if width < _WORD:
            words.numpy()[place], low = divmod(low * _WORD, _WORD**2)
            width, place = width * _WORD, place + 1
    state.numpy()[:] = low, width, place


def _read(state: Tensor, words: Tensor, symbols: Tensor, tables: Iterable[Sequence[int]]) -> bool:
    (above, width, place), stored = state.tolist(), words.tolist()
    for index, edges in enumerate(tables):
        if (point := above // (width >> BITS)) >= TOTAL:
            return False
        symbols[index] = symbol = bisect_right(edges, point) - 1
        start, width = _part(edges, symbol, width)
        above -= start
        if width < _WORD:
            above = above * _WORD + stored[min(place, len(stored) - 1)]
            width, place = width * _WORD, place + 1
    state.numpy()[:] = above, width, place
    return True
