"""The distribution that the odds describe, in floats to train on and in integers to code with.

It mixes a bell, a logistic and a little of a power law, which keeps any surprise cheap. The shape
moves weight from the first to the other two.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from segtool.codec.context import FRACTION

NARROWEST, WIDEST, PER_OCTAVE = -5, 21, 4
"""The spreads that have tables, as powers of two."""
SPREADS, SHAPES = (WIDEST - NARROWEST) * PER_OCTAVE + 1, 7
TABLES = 8 * SPREADS
"""Each is numbered as eight times its spread's number, plus its shape's."""
PLAIN = 16
"""A value this near its mean has a symbol of its own. A bound there gathers what lies beyond."""
ONE = 1 << 30

_ROOTS_OF_TWO = np.array([65536, 77936, 92682, 110218])
_BELL = 1.5976, 0.0706  # The logistic of this cubic is nearly the normal distribution.
_LOGISTIC_STEPS, _FARTHEST = 64, 20


def bits(misses: Tensor, spread: Tensor, shape: Tensor, bound: Tensor | None = None) -> Tensor:
    """Of values that lie that far above their means. `bound` is 1 where no value can be lower, and
    -1 where none can be higher."""
    size, weight = spread.clamp(NARROWEST, WIDEST).exp2(), shape.clamp(-3, 3).sigmoid()
    x, inner = -misses.abs(), None
    if bound is not None:
        inner = (bound == 0) | (misses * bound < 0.5 - PLAIN)
        x = x.where(inner, misses * bound)
    half = (size.detach() / 256).clamp(min=0.5)  # Floats cannot tell a thinner slice's edges apart.
    edges = torch.stack([x + half, x - half])
    z = edges / size
    bell = (z * (_BELL[0] + _BELL[1] * z.square())).sigmoid()
    body = bell.lerp((z / (0.6 + weight)).sigmoid(), weight)
    tail = 0.5 + 0.5 * edges / (edges.abs() + (size + 1))
    upper, lower = body.lerp(tail, weight.square().square() / 64 + 2**-16)
    lower = lower if inner is None else lower * inner
    return (2 * half).log2() - ((upper - lower).relu() + 1e-9).log2()


def table_of(spread: float, shape: int) -> int:
    """The nearest, numbered as by `ops.odds`."""
    number = round((math.log2(spread) - NARROWEST) * PER_OCTAVE)
    return 8 * min(max(number, 0), SPREADS - 1) + shape + SHAPES // 2


def cumulative(edges: np.ndarray, spreads: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """The share of ONE below each edge, by the numbers of its spread and shape. Edges are int64,
    measured from the mean, with FRACTION bits."""
    size = _ROOTS_OF_TWO[spreads % PER_OCTAVE] << spreads // PER_OCTAVE >> -NARROWEST
    weight = _logistic(shapes - SHAPES // 2 << 16) >> 14  # These two have 16 bits after the point.
    far = np.abs(edges) << 16 - FRACTION
    z = np.minimum((far << 16) // size, 64 << 16)
    linear, cubic = (round(term * 65536) for term in _BELL)
    bell = _logistic(z * (linear + (cubic * (z * z >> 16) >> 16)) >> 16)
    body = bell + ((_logistic((z << 16) // (39322 + weight)) - bell) * weight >> 16)
    tail = ONE - (ONE // 2 * (size + 65536 >> 8)) // (far + size + 65536 >> 8)
    share = ((weight * weight >> 16) ** 2 >> 14) + 256
    mixed = body + ((tail - body) * share >> 24)
    return np.where(edges < 0, ONE - mixed, mixed)


def _logistic(z: np.ndarray) -> np.ndarray:
    """Of numbers with 16 bits after the point, as a share of ONE."""
    place, between = np.divmod(np.minimum(np.abs(z), _FARTHEST << 16), 65536 // _LOGISTIC_STEPS)
    low, high = _logistics()[place], _logistics()[place + 1]
    values = low + (high - low) * between * _LOGISTIC_STEPS // 65536
    return np.where(z < 0, ONE - values, values)


@cache
def _logistics() -> np.ndarray:
    one, decay, powers = 1 << 60, 1135047113432355456, [1 << 60]  # The second is e^(-1/64).
    for _ in range(_LOGISTIC_STEPS * _FARTHEST + 1):
        powers.append(powers[-1] * decay >> 60)
    return np.array([ONE * one // (one + power) for power in powers], np.int64)
