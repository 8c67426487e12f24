"""One kernel for every convolution and its input's gradient, on tensor cores.

It unpools as it loads, and adds, rectifies and pools as it stores. Images are channels_last, of any
float type. They are multiplied as `Conv.dtype`, and summed in float32.
"""

from functools import lru_cache

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import Conv, Finish
from segtool.ops.cuda import launch
from segtool.ops.cuda.conv_loads import load_windows, packed_filter, spread_pairs
from segtool.ops.cuda.conv_tiles import Tile, card, tile_for
from segtool.ops.cuda.filter_grad import filter_grad
from segtool.ops.cuda.max_unpool import scatter
from segtool.ops.derived import derived
from segtool.ops.geometry import halving

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def dense_conv(c: Conv, x: Tensor, weight: Tensor, finish: Finish, ties: bool = False) -> None:
    """Equal patches always give equal results."""
    _convolve(c, x, None, weight, finish)


def sparse_conv(c: Conv, values: Tensor, switches: Tensor, weight: Tensor, finish: Finish) -> None:
    _convolve(c, values, switches, weight, finish)


def dense_filter_grad(c: Conv, x: Tensor, grad: Tensor, grad_weight: Tensor) -> None:
    filter_grad(c, x, None, grad, grad_weight)


def sparse_conv_backward(
    c: Conv,
    values: Tensor,
    switches: Tensor,
    weight: Tensor,
    grad: Tensor,
    grad_values: Tensor | None,
    grad_weight: Tensor | None,
    rectified: bool,
) -> None:
    if grad_weight is not None:
        filter_grad(c, values, switches, grad, grad_weight)
    if grad_values is not None:
        finish = Finish(grad_values, gate=values if rectified else None)
        _convolve(c.reversed(), grad, None, weight, finish, switches)


def _convolve(
    c: Conv,
    x: Tensor,
    unpool: Tensor | None,
    weight: Tensor,
    finish: Finish,
    select: Tensor | None = None,
) -> None:
    """With switches to `select`, it stores only the pixel of each cell that they name."""
    pools = finish.switches is not None or select is not None
    tile, start = _launch(c, unpool is not None, pools, x.itemsize, x.get_device())
    if unpool is not None and tile.unpool_first:
        g = halving(c.height, c.width)
        scatter(g, x, x := g.new_big(x), unpool, True)
        unpool = None
    filters = derived(packed_filter, weight, Conv(0, 0, 0, *c[3:]), tile)
    terms = finish.skip, finish.scale, finish.shift, finish.gate
    start(_conv, x, unpool, filters, *terms, select, finish.out, finish.switches, RELU=finish.relu)


@lru_cache(4096)
def _launch(
    c: Conv, unpools: bool, pools: bool, itemsize: int, device: int
) -> tuple[Tile, launch.Launch]:
    tile = tile_for(c, unpools, pools, itemsize, card(device)[0])
    tiles = triton.cdiv(c.height, 2 * tile.down) * triton.cdiv(c.width, 2 * tile.across)
    grid = c.batch * tiles * triton.cdiv(c.outputs, tile.outputs), 1, 1
    constants = {"CI": c.inputs, "CO": c.outputs, "KS": c.kernel, "BY_CELL": tile.by_cell}
    constants |= {"CH": tile.down, "CW": tile.across, "BO": tile.outputs, "BK": tile.depth}
    constants |= {"WIDE": c.pixels * max(c.inputs, c.outputs) >= launch.NARROW_OFFSETS}
    constants |= {"num_warps": tile.warps, "num_stages": tile.stages}
    return tile, launch.Launch(grid, c[:3], constants, raw=False)


@triton.jit
def _conv(
    source: tl.tensor,
    unpool: tl.tensor,
    filters: tl.tensor,
    skip: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    gate: tl.tensor,
    select: tl.tensor,
    out: tl.tensor,
    switches: tl.tensor,
    size: tl.tuple,
    CI: tl.constexpr,
    CO: tl.constexpr,
    KS: tl.constexpr,
    BY_CELL: tl.constexpr,
    CH: tl.constexpr,
    CW: tl.constexpr,
    BO: tl.constexpr,
    BK: tl.constexpr,
    WIDE: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    """A program makes `BO` outputs of `CH` by `CW` cells."""
    CELLS: tl.constexpr = CH * CW
    BM: tl.constexpr = CELLS if BY_CELL else 4 * CELLS
    BN: tl.constexpr = 4 * BO if BY_CELL else BO
    SIDE: tl.constexpr = KS + 1 if BY_CELL else KS
    STEPS: tl.constexpr = (SIDE * SIDE * CI + BK - 1) // BK
    GROUPS: tl.constexpr = (CO + BO - 1) // BO
    height, width = size[1], size[2]
    rows, columns = (height + 1) // 2, (width + 1) // 2
    down, across = tl.cdiv(rows, CH), tl.cdiv(columns, CW)
    group, tile = tl.program_id(0) % GROUPS, tl.program_id(0) // GROUPS
    picture, top, left = tile // (across * down), tile // across % down * CH, tile % across * CW
    if WIDE:
        picture = picture.to(tl.int64)

    row = tl.arange(0, BM)
    if BY_CELL:
        y, x = 2 * (top + row // CW), 2 * (left + row % CW)
    else:
        y, x = 2 * top + row // (2 * CW), 2 * left + row % (2 * CW)
    total = tl.zeros((BM, BN), tl.float32)
    starts = filters + (group * BN + tl.arange(0, BN))[None, :] * (STEPS * BK)
    for step in range(STEPS):
        site = picture, y - KS // 2, x - KS // 2
        a = load_windows(source, unpool, site, step, size, CI, SIDE, BK)
        b = tl.load(starts + (step * BK + tl.arange(0, BK))[:, None])
        total = tl.dot(a.to(b.dtype), b, total)
    if BY_CELL:
        cells = total.reshape(CELLS, 4, BO)
    else:
        cells = total.reshape(CH, 2, CW, 2, BO).permute(0, 2, 1, 3, 4).reshape(CELLS, 4, BO)

    cy, cx = top + tl.arange(0, CELLS) // CW, left + tl.arange(0, CELLS) % CW
    place, o = tl.arange(0, 4)[None, :, None], group * BO + tl.arange(0, BO)
    py, px = 2 * cy[:, None, None] + place // 2, 2 * cx[:, None, None] + place % 2
    real = (py < height) & (px < width)
    cell = ((picture * rows + cy) * columns + cx)[:, None]
    whole = ((cy < rows) & (cx < columns))[:, None]
    byte = (group * (BO // 4) + tl.arange(0, BO // 4))[None, :]
    bytes_at, has_byte = cell * ((CO + 3) // 4) + byte, whole & (byte < (CO + 3) // 4)
    if switches is None and select is None:
        at = ((picture * height + py) * width + px) * CO + o[None, None, :]
        stored = real & (o < CO)[None, None, :]
    else:
        at, stored = cell * CO + o[None, :], whole & (o < CO)[None, :]

    if skip is not None:
        cells += tl.load(skip + at, stored, 0).to(tl.float32)
    if scale is not None:
        cells *= tl.load(scale + o, o < CO, 0).to(tl.float32)
    if switches is not None:
        value, chosen = _largest(tl.where(real, cells, -float("inf")), place)
    elif select is not None:
        chosen = spread_pairs(tl.load(select + bytes_at, has_byte, 0))
        value = tl.sum(tl.where(place == chosen[:, None, :], cells, 0), 1)
    else:
        value = cells
    if shift is not None:
        value += tl.load(shift + o, o < CO, 0).to(tl.float32)
    if switches is not None:
        if RELU:  # Where it leaves four zeros, the first wins.
            chosen = tl.where(value <= 0, 0, chosen)
        fours = tl.where((o < CO)[None, :], chosen << 2 * (o % 4)[None, :], 0)
        packed = tl.sum(fours.reshape(CELLS, BO // 4, 4), 2)
        tl.store(switches + bytes_at, packed.to(tl.uint8), has_byte)
    if RELU:
        value = _larger(value, 0.0)
    if gate is not None:
        value = tl.where(tl.load(gate + at, stored, 0) != 0, value, 0)
    tl.store(out + at, value.to(out.dtype.element_ty), stored)


@triton.jit
def _largest(cells: tl.tensor, place: tl.tensor) -> tl.tuple:
    """Each cell's first maximum and its place. A NaN wins, so that no overflow stays hidden."""
    if _INTERPRETED:  # It would call `_larger` for each value.
        best = tl.where(tl.max((cells != cells).to(tl.int8), 1) > 0, float("nan"), tl.max(cells, 1))
    else:
        best = tl.reduce(cells, 1, _larger)
    return best, tl.min(tl.where(cells < best[:, None, :], 3, place), 1)


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)
