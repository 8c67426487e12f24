"""Max pooling."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.blocks import over_windows
from segtool.ops.cuda.switches import store_switches, typed
from segtool.ops.cuda.windows import load_big, load_four, store_small, tap, window_site, zeros
from segtool.ops.geometry import Geometry


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    over_windows(g, big)(_max_pool, big, small, typed(switches, g))


@triton.jit
def best_of_four(four: tl.tuple, window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    best, chosen = four[0], tl.zeros((P.lines, P.elements), tl.int32)
    for position in tl.static_range(1, 4):
        value = four[position]
        wins = tap(window, position, size, P)[4] & ((value > best) | (value != value))
        best, chosen = tl.where(wins, value, best), tl.where(wins, position, chosen)
    return best, chosen


@triton.jit
def _challenged(
    big: tl.tensor,
    window: tl.tuple,
    position: tl.tensor,
    best: tl.tensor,
    chosen: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
) -> tl.tuple:
    pixel = tap(window, position, size, P)
    value = load_big(big, pixel, size, P)
    wins = pixel[4] & ((value > best) | (value != value) | (chosen < 0))
    return tl.where(wins, value, best), tl.where(wins, position, chosen)


@triton.jit
def _max_pool(
    big: tl.tensor, small: tl.tensor, switches: tl.tensor, size: tl.tuple, P: tl.constexpr
) -> None:
    window = window_site(size, P)
    if P.halving:
        best, chosen = best_of_four(load_four(big, window, size, P), window, size, P)
    else:
        best, chosen = zeros(big, P), tl.full((P.lines, P.elements), -1, tl.int32)
        if P.unrolled:
            for position in tl.static_range(P.kh * P.kw):
                best, chosen = _challenged(big, window, position, best, chosen, size, P)
        else:
            for position in range(P.kh * P.kw):
                best, chosen = _challenged(big, window, position, best, chosen, size, P)
    store_small(small, window, best, size, P, True)
    store_switches(switches, window, chosen, size, P)
