"""Moving values along switches, for max unpooling and for max pooling's gradient."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.blocks import over_pixels, over_windows
from segtool.ops.cuda.switches import load_own_pairs, load_switches, typed
from segtool.ops.cuda.windows import (
    as_cells,
    beside,
    cover,
    load_big,
    load_four,
    load_small,
    pixel_site,
    position_in,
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
def _landed(
    total: tl.tensor, value: tl.tensor, codes: tl.tensor, position: tl.constexpr, ADDS: tl.constexpr
) -> tl.tensor:
    if position >= 0:
        total = tl.where(codes == position, total + value if ADDS else value, total)
    return total


@triton.jit
def _overwritten(
    switches: tl.tensor, window: tl.tuple, codes: tl.tensor, size: tl.tuple, P: tl.constexpr
) -> tl.tensor:
    """Whether a later window names the same pixel. With stride 2, few windows can."""
    lost = codes < 0
    for down in tl.static_range((P.kh + 1) // 2):
        for across in tl.static_range(-((P.kw - 1) // 2) if down else 1, (P.kw + 1) // 2):
            theirs = load_switches(switches, beside(window, down, across, size), size, P)
            kx = codes % P.kw - 2 * across
            same = theirs == codes - 2 * (down * P.kw + across)
            lost |= same & (theirs >= 0) & (kx >= 0) & (kx < P.kw)
    return lost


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
    elif P.cells:  # Each window around the cell is read once, for all four pixels.
        cell, nothing = window_site(as_cells(size), P), zeros(big, P)
        four = nothing, nothing, nothing, nothing
        for down in tl.static_range(-((P.kh - 1 - P.ph) // 2), (P.ph + 1) // 2 + 1):
            for across in tl.static_range(-((P.kw - 1 - P.pw) // 2), (P.pw + 1) // 2 + 1):
                window = beside(cell, down, across, size)
                value = load_small(small, window, size, P)
                codes = load_switches(switches, window, size, P)
                four = (
                    _landed(four[0], value, codes, position_in(down, across, 0, P), ADDS),
                    _landed(four[1], value, codes, position_in(down, across, 1, P), ADDS),
                    _landed(four[2], value, codes, position_in(down, across, 2, P), ADDS),
                    _landed(four[3], value, codes, position_in(down, across, 3, P), ADDS),
                )
        store_four(big, cell, four, as_cells(size), P, not ADDS)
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
        codes = load_switches(switches, window, size, P)
        pixel = tap(window, codes, size, P)
        if P.cells and not P.planar:  # Each channel names another pixel, so whole rows are read.
            value = zeros(big, P)
            for position in tl.static_range(P.kh * P.kw):
                found = load_big(big, tap(window, position, size, P), size, P)
                value = tl.where(codes == position, found, value)
        else:
            value = load_big(big, pixel, size, P)
        if P.cells and RIVALS > 0:
            value = tl.where(_overwritten(switches, window, codes, size, P), 0, value)
        else:
            for number in range(RIVALS):
                rival, place = cover(pixel, number, size, P)
                later = (rival[1] > window[1]) | ((rival[1] == window[1]) & (rival[2] > window[2]))
                named = rival[4] & (load_switches(switches, rival, size, P) == place)
                value = tl.where(later & named, 0, value)
    store_small(small, window, value, size, P, True)
