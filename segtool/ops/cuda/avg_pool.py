"""Average pooling."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.blocks import over_pixels, over_windows
from segtool.ops.cuda.windows import (
    as_cells,
    beside,
    cover,
    load_small,
    pixel_site,
    position_in,
    store_big,
    store_four,
    store_small,
    window_site,
    window_sum,
    zeros,
)
from segtool.ops.geometry import Geometry


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    over_windows(g, big)(_avg_pool, big, small, PADDING=int(count_padding))


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    over_pixels(g, big)(_avg_pool_backward, small, big, COVERS=g.covers, PADDING=int(count_padding))


@triton.jit
def _share(
    value: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr, PADDING: tl.constexpr
) -> tl.tensor:
    """`value` over the window's divisor."""
    top, left = window[1] * P.sh - P.ph, window[2] * P.sw - P.pw
    rows = tl.minimum(top + P.kh, size[1] + PADDING * P.ph) - tl.maximum(top, -PADDING * P.ph)
    columns = tl.minimum(left + P.kw, size[2] + PADDING * P.pw) - tl.maximum(left, -PADDING * P.pw)
    if P.halving:
        share = value * tl.where(rows == 2, 0.5, 1.0) * tl.where(columns == 2, 0.5, 1.0)
    else:
        count = tl.broadcast_to(tl.maximum(rows * columns, 1).to(value.dtype), value.shape)
        # A plain float32 division is approximate on a GPU.
        share = value / count if value.dtype == tl.float64 else tl.div_rn(value, count)
    return share


@triton.jit
def _avg_pool(
    big: tl.tensor, small: tl.tensor, size: tl.tuple, P: tl.constexpr, PADDING: tl.constexpr
) -> None:
    window = window_site(size, P)
    mean = _share(window_sum(big, window, size, P), window, size, P, PADDING)
    store_small(small, window, mean, size, P, False)


@triton.jit
def _avg_pool_backward(
    small: tl.tensor,
    big: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    COVERS: tl.constexpr,
    PADDING: tl.constexpr,
) -> None:
    if P.halving:
        site = window_site(size, P)
        share = _share(load_small(small, site, size, P), site, size, P, PADDING)
        store_four(big, site, (share, share, share, share), size, P, False)
    elif P.cells:  # Each window around the cell is read once, for all four pixels.
        cell = window_site(as_cells(size), P)
        a, b, c, d = zeros(big, P), zeros(big, P), zeros(big, P), zeros(big, P)
        for down in tl.static_range(-((P.kh - 1 - P.ph) // 2), (P.ph + 1) // 2 + 1):
            for across in tl.static_range(-((P.kw - 1 - P.pw) // 2), (P.pw + 1) // 2 + 1):
                window = beside(cell, down, across, size)
                share = _share(load_small(small, window, size, P), window, size, P, PADDING)
                a = a + share if position_in(down, across, 0, P) >= 0 else a
                b = b + share if position_in(down, across, 1, P) >= 0 else b
                c = c + share if position_in(down, across, 2, P) >= 0 else c
                d = d + share if position_in(down, across, 3, P) >= 0 else d
        store_four(big, cell, (a, b, c, d), as_cells(size), P, False)
    else:
        pixel, total = pixel_site(size, P), zeros(big, P)
        for number in range(COVERS):
            window = cover(pixel, number, size, P)[0]
            total += _share(load_small(small, window, size, P), window, size, P, PADDING)
        store_big(big, pixel, total, size, P, False)
