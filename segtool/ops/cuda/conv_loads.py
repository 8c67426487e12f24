"""Reading a convolution's operands as the matrices that tensor cores multiply."""

from functools import lru_cache

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import Conv
from segtool.ops.cuda.conv_tiles import Tile
from segtool.ops.cuda.launch import Launch

_PACKED_AT_ONCE = 1024


def packed_filter(weight: Tensor, c: Conv, tile: Tile) -> Tensor:
    """With a row for each column of the product, padded with zeros to whole tiles."""
    launch = _packing(c, tile)
    packed = weight.new_empty(launch.size[0], dtype=c.dtype)
    launch(_pack, weight, packed)
    return packed


@lru_cache(1024)
def _packing(c: Conv, tile: Tile) -> Launch:
    length = triton.cdiv((c.kernel + tile.by_cell) ** 2 * c.inputs, tile.depth) * tile.depth
    count = triton.cdiv(c.outputs, tile.outputs) * tile.outputs * (1 + 3 * tile.by_cell) * length
    constants = {"CI": c.inputs, "CO": c.outputs, "KS": c.kernel, "TRANSPOSED": c.transposed}
    constants |= {"BY_CELL": tile.by_cell, "BO": tile.outputs, "LENGTH": length}
    constants |= {"BLOCK": _PACKED_AT_ONCE}
    return Launch((triton.cdiv(count, _PACKED_AT_ONCE), 1, 1), (count,), constants, raw=False)


@triton.jit
def _pack(
    weight: tl.tensor,
    packed: tl.tensor,
    size: tl.tuple,
    CI: tl.constexpr,
    CO: tl.constexpr,
    KS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    BY_CELL: tl.constexpr,
    BO: tl.constexpr,
    LENGTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    o, tap, channel = at // LENGTH, at % LENGTH // CI, at % LENGTH % CI
    if BY_CELL:  # A cell's four pixels see the filter at four places in a window one larger.
        place, o = o // BO % 4, o // (4 * BO) * BO + o % BO
        ky, kx = tap // (KS + 1) - place // 2, tap % (KS + 1) - place % 2
    else:
        ky, kx = tap // KS, tap % KS
    real = (o < CO) & (ky >= 0) & (ky < KS) & (kx >= 0) & (kx < KS)
    value = tl.load(
        weight + filter_offset(o, channel, ky * KS + kx, CI, CO, KS, TRANSPOSED), real, 0
    )
    tl.store(packed + at, value.to(packed.dtype.element_ty), at < size[0])


@triton.jit
def filter_offset(
    o: tl.tensor,
    channel: tl.tensor,
    tap: tl.tensor,
    CI: tl.constexpr,
    CO: tl.constexpr,
    KS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> tl.tensor:
    if TRANSPOSED:
        at = (channel * CO + o) * (KS * KS) + KS * KS - 1 - tap
    else:
        at = (o * CI + channel) * (KS * KS) + tap
    return at


@triton.jit
def _places(
    site: tl.tuple, k: tl.tensor, size: tl.tuple, C: tl.constexpr, SIDE: tl.constexpr
) -> tl.tuple:
    """The pixel of each row's window at each (dy, dx, channel) in `k`, and whether there is one."""
    tap = k // C
    y, x = site[1][:, None] + (tap // SIDE)[None, :], site[2][:, None] + (tap % SIDE)[None, :]
    real = (k < SIDE * SIDE * C)[None, :] & (y >= 0) & (y < size[1]) & (x >= 0) & (x < size[2])
    return y, x, real


@triton.jit
def _cell(picture: tl.tensor, y: tl.tensor, x: tl.tensor, size: tl.tuple) -> tl.tensor:
    return (picture * ((size[1] + 1) // 2) + (y >> 1)) * ((size[2] + 1) // 2) + (x >> 1)


@triton.jit
def spread_pairs(packed: tl.tensor) -> tl.tensor:
    """Rows of bytes as rows of their 2-bit switches."""
    codes = packed.to(tl.int32)[:, :, None] >> (2 * tl.arange(0, 4))[None, None, :]
    return (codes & 3).reshape(packed.shape[0], 4 * packed.shape[1])


@triton.jit
def load_windows(
    source: tl.tensor,
    switches: tl.tensor,
    site: tl.tuple,
    step: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    AHEAD: tl.constexpr = False,
) -> tl.tensor:
    """A row for each window, and a column for each of that step's (dy, dx, channel).

    `site` is the picture, and each window's top and left. With `switches`, it unpools as it loads.
    `AHEAD` says that the loop has several stages.
    """
    k = step * DEPTH + tl.arange(0, DEPTH)
    y, x, real = _places(site, k, size, C, SIDE)
    channel = (k % C)[None, :]
    if switches is None:
        value = tl.load(source + ((site[0] * size[1] + y) * size[2] + x) * C + channel, real, 0)
    else:
        cell = _cell(site[0], y, x, size)
        value = tl.load(source + cell * C + channel, real, 0)
        if C % 4 == 0:  # Each byte is read once, by the thread that holds its four values.
            quads = step * (DEPTH // 4) + tl.arange(0, DEPTH // 4)
            qy, qx, there = _places(site, quads, size, C // 4, SIDE)
            at = _cell(site[0], qy, qx, size) * (C // 4) + (quads % (C // 4))[None, :]
            if C % 8 == 0 and not AHEAD:  # Fetching ahead would need four bytes a thread.
                at = tl.max_contiguous(at, (1, 2))
            packed = tl.load(switches + at, there, 0).to(tl.int32)
            named = spread_pairs(packed ^ ((qy & 1) * 2 + (qx & 1)) * 0x55) == 0
        else:
            packed = tl.load(switches + cell * ((C + 3) // 4) + channel // 4, real, 0).to(tl.int32)
            named = (packed >> 2 * (channel % 4)) & 3 == (y & 1) * 2 + (x & 1)
        value = tl.where(named, value, tl.zeros_like(value))
    return value
