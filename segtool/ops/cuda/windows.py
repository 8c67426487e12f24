"""Device functions that the pooling kernels share: where a lane is, and its loads and stores.

A site is (plane, y, x, channel, valid), each of which broadcasts to (P.lines, P.elements). `size`
and `P` are those of blocks.py.
"""

from typing import Any

import triton
import triton.language as tl


@triton.jit
def program(columns: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """This program's block of lines and block of elements."""
    across = tl.cdiv(columns if P.planar else P.channels, P.elements)
    return tl.program_id(0) // across, tl.program_id(0) % across


@triton.jit
def site_in(
    block: tl.tuple, planes: tl.tensor, rows: tl.tensor, columns: tl.tensor, P: tl.constexpr
) -> tl.tuple:
    first_line, first_element = block
    if P.wide:
        first_line, first_element = first_line.to(tl.int64), first_element.to(tl.int64)
    line = first_line * P.lines + tl.arange(0, P.lines)[:, None]
    element = first_element * P.elements + tl.arange(0, P.elements)[None, :]
    if P.planar:
        row, x, channel, inside = line, element, 0, element < columns
    else:
        row, x, channel, inside = line // columns, line % columns, element, element < P.channels
    return row // rows, row % rows, x, channel, inside & (row // rows < planes)


@triton.jit
def window_site(size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    return site_in(program(size[4], P), size[0], size[3], size[4], P)


@triton.jit
def pixel_site(size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    return site_in(program(size[2], P), size[0], size[1], size[2], P)


@triton.jit
def as_cells(size: tl.tuple) -> tl.tuple:
    """The size that a 2x2 pooling of the same big tensor would have, whose windows are cells."""
    return size[0], size[1], size[2], (size[1] + 1) // 2, (size[2] + 1) // 2


@triton.jit
def beside(site: tl.tuple, down: tl.constexpr, across: tl.constexpr, size: tl.tuple) -> tl.tuple:
    """The window that far from a window, or from a cell."""
    plane, y, x, channel, valid = site
    y, x = y + down, x + across
    return plane, y, x, channel, valid & (y >= 0) & (y < size[3]) & (x >= 0) & (x < size[4])


@triton.jit
def tap(window: tl.tuple, position: tl.tensor, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """The pixel at `position` of a window. It is not valid where it is padding."""
    plane, y, x, channel, valid = window
    y, x = y * P.sh - P.ph + position // P.kw, x * P.sw - P.pw + position % P.kw
    return plane, y, x, channel, valid & (y >= 0) & (y < size[1]) & (x >= 0) & (x < size[2])


@triton.jit
def cover(pixel: tl.tuple, number: tl.tensor, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """One of the windows that may lie over a pixel, in row order, and the pixel's place in it."""
    plane, y, x, channel, valid = pixel
    down: tl.constexpr = (P.kh + P.sh - 1) // P.sh
    across: tl.constexpr = (P.kw + P.sw - 1) // P.sw
    wy = (y + P.ph) // P.sh - (down - 1) + number // across
    wx = (x + P.pw) // P.sw - (across - 1) + number % across
    ky, kx = y + P.ph - wy * P.sh, x + P.pw - wx * P.sw
    valid = valid & (wy >= 0) & (wy < size[3]) & (wx >= 0) & (wx < size[4])
    return (plane, wy, wx, channel, valid & (ky < P.kh) & (kx < P.kw)), ky * P.kw + kx


@triton.constexpr_function
def position_in(down: int, across: int, corner: int, P: Any) -> int:
    """Of a cell's corner, in the window that far from the cell. It is -1 if it lies outside."""
    ky, kx = corner // 2 + P.ph - 2 * down, corner % 2 + P.pw - 2 * across
    return ky * P.kw + kx if 0 <= ky < P.kh and 0 <= kx < P.kw else -1


@triton.jit
def zeros(tensor: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """In the type that `tensor`'s values are computed in."""
    return widen(tl.zeros((P.lines, P.elements), tensor.dtype.element_ty))


@triton.jit
def widen(raw: tl.tensor) -> tl.tensor:
    if raw.dtype == tl.int16:
        value = (raw.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif raw.dtype == tl.float16:
        value = raw.to(tl.float32)
    else:
        value = raw
    return value


@triton.jit
def narrow(value: tl.tensor, tensor: tl.tensor, EXACT: tl.constexpr) -> tl.tensor:
    """`EXACT` says that the value was only moved, and so needs no rounding."""
    if tensor.dtype.element_ty == tl.int16:
        bits = value.to(tl.int32, bitcast=True)
        if not EXACT:
            bits = tl.where(value == value, bits + 0x7FFF + ((bits >> 16) & 1), 0x7FC00000)
        raw = (bits >> 16).to(tl.int16)
    else:
        raw = value.to(tensor.dtype.element_ty)
    return raw


@triton.jit
def offset(site: tl.tuple, rows: tl.tensor, columns: tl.tensor, P: tl.constexpr) -> tl.tensor:
    return ((site[0] * rows + site[1]) * columns + site[2]) * P.channels + site[3]


@triton.jit
def load_big(big: tl.tensor, pixel: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tensor:
    return widen(tl.load(big + offset(pixel, size[1], size[2], P), pixel[4], other=0))


@triton.jit
def load_small(small: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tensor:
    return widen(tl.load(small + offset(window, size[3], size[4], P), window[4], other=0))


@triton.jit
def store_big(
    big: tl.tensor,
    pixel: tl.tuple,
    value: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    tl.store(big + offset(pixel, size[1], size[2], P), narrow(value, big, EXACT), pixel[4])


@triton.jit
def store_small(
    small: tl.tensor,
    window: tl.tuple,
    value: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    tl.store(small + offset(window, size[3], size[4], P), narrow(value, small, EXACT), window[4])


@triton.jit
def _planar_row(window: tl.tuple, ky: tl.constexpr, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """Both columns of a row of 2x2 windows as one run, so that its accesses are 16 bytes wide."""
    x = program(size[4], P)[1] * (2 * P.elements) + tl.arange(0, 2 * P.elements)[None, :]
    y = 2 * window[1] + ky
    return window[0], y, x, 0, (window[0] < size[0]) & (y < size[1]) & (x < size[2])


@triton.jit
def _load_pair(
    big: tl.tensor, window: tl.tuple, ky: tl.constexpr, size: tl.tuple, P: tl.constexpr
) -> tl.tuple:
    if P.planar:
        row = load_big(big, _planar_row(window, ky, size, P), size, P)
        left, right = tl.split(tl.reshape(row, (P.lines, P.elements, 2)))
    else:
        left = load_big(big, tap(window, 2 * ky, size, P), size, P)
        right = load_big(big, tap(window, 2 * ky + 1, size, P), size, P)
    return left, right


@triton.jit
def load_four(big: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """A 2x2 window in row order, with zeros beyond the edge."""
    a, b = _load_pair(big, window, 0, size, P)
    c, d = _load_pair(big, window, 1, size, P)
    return a, b, c, d


@triton.jit
def _corner(cell: tl.tuple, ky: tl.constexpr, kx: tl.constexpr, size: tl.tuple) -> tl.tuple:
    y, x = 2 * cell[1] + ky, 2 * cell[2] + kx
    return cell[0], y, x, cell[3], cell[4] & (y < size[1]) & (x < size[2])


@triton.jit
def store_four(
    big: tl.tensor,
    window: tl.tuple,
    four: tl.tuple,
    size: tl.tuple,
    P: tl.constexpr,
    EXACT: tl.constexpr,
) -> None:
    for ky in tl.static_range(2):
        left, right = four[2 * ky], four[2 * ky + 1]
        if P.planar:
            row = tl.reshape(tl.join(left, right), (P.lines, 2 * P.elements))
            store_big(big, _planar_row(window, ky, size, P), row, size, P, EXACT)
        else:
            store_big(big, _corner(window, ky, 0, size), left, size, P, EXACT)
            store_big(big, _corner(window, ky, 1, size), right, size, P, EXACT)


@triton.jit
def window_sum(big: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tensor:
    if P.halving:
        a, b, c, d = load_four(big, window, size, P)
        total = a + b + c + d
    elif P.unrolled:
        total = zeros(big, P)
        for position in tl.static_range(P.kh * P.kw):
            total += load_big(big, tap(window, position, size, P), size, P)
    else:
        total = zeros(big, P)
        for position in range(P.kh * P.kw):
            total += load_big(big, tap(window, position, size, P), size, P)
    return total
