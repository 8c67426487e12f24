"""Moving values along switches, for max unpooling and for max pooling's gradient."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.launch import over_pixels, over_windows
from segtool.ops.cuda.switches import load_own_pairs, load_switches, typed
from segtool.ops.cuda.windows import (
    cover,
    load_big,
    load_four,
    load_small,
    pixel_site,
    store_big,
    store_four,
    store_small,
    tap,
    window_site,
    zeros,
)
from segtool.ops.geometry import Geometry


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    adds = g.overlapping and not last_wins
    over_pixels(g, big)(_scatter, small, big, typed(switches, g), COVERS=g.covers, ADDS=adds)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    rivals = g.covers if g.overlapping and last_wins else 0
    over_windows(g, big)(_gather, big, small, typed(switches, g), RIVALS=rivals)


@triton.jit
def _spread(value: tl.tensor, codes: tl.tensor) -> tl.tuple:
    """A 2x2 window with `value` where its switch says."""
    a, b = tl.where(codes == 0, value, 0), tl.where(codes == 1, value, 0)
    return a, b, tl.where(codes == 2, value, 0), tl.where(codes == 3, value, 0)


@triton.jit
def _scatter(
    small: tl.tensor,
    big: tl.tensor,
    switches: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    COVERS: tl.constexpr,
    ADDS: tl.constexpr,
) -> None:
    if P.halving:
        site = window_site(size, P)
        four = _spread(load_small(small, site, size, P), load_own_pairs(switches, site, size, P))
        store_four(big, site, four, size, P, True)
    else:
        pixel, total = pixel_site(size, P), zeros(big, P)
        for number in range(COVERS):
            window, position = cover(pixel, number, size, P)
            value = load_small(small, window, size, P)
            named = window[4] & (load_switches(switches, window, size, P) == position)
            total = tl.where(named, total + value if ADDS else value, total)
        store_big(big, pixel, total, size, P, not ADDS)


@triton.jit
def _gather(
    big: tl.tensor,
    small: tl.tensor,
    switches: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    RIVALS: tl.constexpr,
) -> None:
    window = window_site(size, P)
    if P.halving:
        # Reading all four costs no more: they share their memory sectors with what is wanted.
        a, b, c, d = load_four(big, window, size, P)
        codes = load_own_pairs(switches, window, size, P)
        value = tl.where(codes < 2, tl.where(codes == 0, a, b), tl.where(codes == 2, c, d))
    else:
        pixel = tap(window, load_switches(switches, window, size, P), size, P)
        value = load_big(big, pixel, size, P)
        for number in range(RIVALS):
            rival, position = cover(pixel, number, size, P)
            later = (rival[1] > window[1]) | ((rival[1] == window[1]) & (rival[2] > window[2]))
            named = rival[4] & (load_switches(switches, rival, size, P) == position)
            value = tl.where(later & named, 0, value)
    store_small(small, window, value, size, P, True)
