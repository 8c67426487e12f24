"""The entropy coder's symbols, and its table of odds for each distribution.

A small miss is a symbol of its own. A larger one is a symbol for its first four bits, and the rest
follow as they are.
"""

from collections import defaultdict

import numpy as np
from torch import Tensor

from segtool.codec import distribution
from segtool.codec.context import FRACTION
from segtool.codec.distribution import NARROWEST, ONE, PLAIN, TABLES
from segtool.ops.range_coder import TOTAL, table

LARGEST = (1 << 24) - 1
"""Of a miss."""
# A mean is rounded to about a quarter of the spread: by that many bits.
_COARSENESS = np.maximum(np.arange(TABLES, dtype=np.int32) // 32 + NARROWEST + FRACTION - 2, 0)

_sizes = np.arange(PLAIN + 8 * 20)
_bits = np.maximum(_sizes // 8 - 1, 0)
_starts = np.where(_bits > 0, 8 + _sizes % 8 << _bits, _sizes)
_signed = np.stack([-_sizes, _sizes], 1).ravel()[1:]  # The symbols run 0, -1, 1, -2 and so on.
STARTS = (np.sign(_signed) * _starts[np.abs(_signed)]).astype(np.int32)
"""The miss nearest zero that each symbol stands for."""
SIZES = (1 << _bits[np.abs(_signed)]).astype(np.int32)
"""How many it stands for."""
FIRST_WIDE = 2 * PLAIN - 1
_UPPER_EDGES = (np.append(_starts[1:], LARGEST + 1) * 2 - 1).astype(np.int64) << FRACTION - 1
_EDGES = np.concatenate([-_UPPER_EDGES[::-1], _UPPER_EDGES])

_known: dict[int, dict[int, Tensor]] = defaultdict(dict)


def symbols_of(misses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And the places of those that have bits to follow."""
    sizes = np.abs(misses)
    if len(wide := (sizes >= PLAIN).nonzero()[0]):
        extra = np.frexp(sizes[wide])[1] - 4
        sizes[wide] = 8 * extra + (sizes[wide] >> extra)
    return 2 * sizes + (misses >> 31), wide


def keys_of(tables: np.ndarray, offsets: np.ndarray, room: np.ndarray | None) -> np.ndarray:
    """A number for each distribution. `offsets` are the means, from the miss of zero. `room` is one
    more than how far below that the lowest value lies, or zero where it is too far to matter.

    Without it, keys are short, and so are sorted faster."""
    offsets = (2 * offsets >> _COARSENESS.take(tables)) + 1 >> 1
    if room is None:
        return np.asarray(tables << 4 | offsets)
    offsets = np.minimum(np.maximum(offsets, -48), 15)
    return np.asarray(room << 16 | -(offsets >> 4) << 14 | tables << 4 | offsets & 15)


def tables_for(keys: list[int], top: int) -> list[Tensor]:
    """With `top` under PLAIN, no value lies more than that above the lowest."""
    known = _known[top := min(top, PLAIN)]
    if lacking := [key for key in keys if key not in known]:
        for key, weights in zip(lacking, _weights(np.array(lacking, np.int64), top), strict=True):
            known[key] = table(weights)
    return [known[key] for key in keys]


def _weights(keys: np.ndarray, top: int) -> np.ndarray:
    """Whole numbers whose sum needs no scaling, so that the coder has nothing to round."""
    keys = keys[:, None]
    room, spreads, shapes = keys >> 16, keys >> 7 & 127, keys >> 4 & 7
    means = (keys & 15) - 16 * (keys >> 14 & 3) << _COARSENESS[8 * spreads]
    below = distribution.cumulative(_EDGES - means, spreads, shapes)
    lowest = 1 - room << FRACTION
    below[(room > 0) & (lowest > _EDGES)] = 0
    if top < PLAIN:
        below[lowest + (top << FRACTION) < _EDGES] = ONE
    below[:, 0], below[:, -1] = 0, ONE
    below = np.maximum.accumulate(below * (TOTAL - len(_signed)) // ONE, 1)
    return np.diff(below)[:, _signed + len(_sizes) - 1]
