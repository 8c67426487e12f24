"""A filter's gradient, on tensor cores.

Each program sums a block of it over a share of the pixels. A second kernel adds the shares up, in
an order that never changes.
"""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import Conv
from segtool.ops.cuda import launch
from segtool.ops.cuda.conv_loads import filter_offset, load_windows
from segtool.ops.cuda.conv_tiles import card, split_for

_TYPES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
_PROGRAMS_PER_PROCESSOR, _FEWEST_TILES = 2, 4
_ADDED_AT_ONCE = 4096
_ACROSS = tl.constexpr(16)  # A tile's pixels.


def filter_grad(c: Conv, x: Tensor, unpool: Tensor | None, grad: Tensor, out: Tensor) -> None:
    itemsize = max(x.itemsize, grad.itemsize)
    swapped, multiply, add = _launches(c, unpool is not None, itemsize, x.get_device())
    shares = out.new_empty(multiply.grid[2], out.numel(), dtype=torch.float32)
    operands = (grad, None, x, unpool) if swapped else (x, unpool, grad, None)
    multiply(_filter_grad, *operands, shares)
    add(_add_shares, shares, out)


@lru_cache(4096)
def _launches(
    c: Conv, unpools: bool, itemsize: int, device: int
) -> tuple[bool, launch.Launch, launch.Launch]:
    room, processors = card(device)
    split = split_for(c, unpools, itemsize, room)
    c = c.reversed() if split.swapped else c
    taps = c.kernel**2 * c.inputs
    blocks = triton.cdiv(taps, split.depth), triton.cdiv(c.outputs, split.outputs)
    across = _ACROSS.value
    tiles = c.batch * triton.cdiv(c.width, across) * triton.cdiv(c.height, split.pixels // across)
    most = _PROGRAMS_PER_PROCESSOR * processors // (blocks[0] * blocks[1])
    shares = max(1, min(tiles // _FEWEST_TILES, most))

    shape = {"CI": c.inputs, "CO": c.outputs, "KS": c.kernel}
    product = {"HALF": _TYPES[c.dtype], "BM": split.pixels, "BK": split.depth, "BO": split.outputs}
    product |= {"WIDE": c.pixels * max(c.inputs, c.outputs) >= launch.NARROW_OFFSETS}
    product |= {"AHEAD": split.stages > 1, "num_stages": split.stages}
    rows = min(triton.next_power_of_2(max(most, 1)), 128)
    adding = {"TRANSPOSED": c.transposed, "ROWS": rows, "BLOCK": _ADDED_AT_ONCE // max(rows, 4)}
    adders = triton.cdiv(taps * c.outputs, adding["BLOCK"])
    return (
        split.swapped,
        launch.Launch((*blocks, shares), c[:3], shape | product, raw=False),
        launch.Launch((adders, 1, 1), (shares,), shape | adding, raw=False),
    )


@triton.jit
def _filter_grad(
    shifted: tl.tensor,
    unpool_shifted: tl.tensor,
    plain: tl.tensor,
    unpool_plain: tl.tensor,
    shares: tl.tensor,
    size: tl.tuple,
    CI: tl.constexpr,
    CO: tl.constexpr,
    KS: tl.constexpr,
    HALF: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    BO: tl.constexpr,
    WIDE: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """A share is (dy, dx, input, output)."""
    block, group = tl.program_id(0), tl.program_id(1)
    total, row = tl.zeros((BK, BO), tl.float32), tl.arange(0, BM)
    across, down = tl.cdiv(size[2], _ACROSS), tl.cdiv(size[1], BM // _ACROSS)
    for tile in range(tl.program_id(2), size[0] * across * down, tl.num_programs(2)):
        picture = tl.cast(tile // (across * down), tl.int64 if WIDE else tl.int32)
        y = tile // across % down * (BM // _ACROSS) + row // _ACROSS
        x = tile % across * _ACROSS + row % _ACROSS
        site, corners = (picture, y, x), (picture, y - KS // 2, x - KS // 2)
        a = load_windows(shifted, unpool_shifted, corners, block, size, CI, KS, BK, AHEAD)
        b = load_windows(plain, unpool_plain, site, group, size, CO, 1, BO, AHEAD)
        total = tl.dot(tl.trans(a.to(HALF)), b.to(HALF), total)
    k = (block * BK + tl.arange(0, BK))[:, None]
    o = (group * BO + tl.arange(0, BO))[None, :]
    at = (tl.program_id(2) * (KS * KS * CI) + k) * CO + o
    tl.store(shares + at, total, (k < KS * KS * CI) & (o < CO))


@triton.jit
def _add_shares(
    shares: tl.tensor,
    out: tl.tensor,
    size: tl.tuple,
    CI: tl.constexpr,
    CO: tl.constexpr,
    KS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    COUNT: tl.constexpr = KS * KS * CI * CO
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, size[0], ROWS):
        share = (first + tl.arange(0, ROWS))[:, None]
        real = (share < size[0]) & (element < COUNT)[None, :]
        total += tl.load(shares + share * COUNT + element[None, :], real, 0)
    o, channel, tap = element % CO, element // CO % CI, element // (CO * CI)
    at = filter_offset(o, channel, tap, CI, CO, KS, TRANSPOSED)
    tl.store(out + at, tl.sum(total, 0).to(out.dtype.element_ty), element < COUNT)
