"""Device functions for packed switches, in the layout of `segtool.ops.packing`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.windows import offset, program
from segtool.ops.geometry import Geometry


def typed(switches: Tensor, g: Geometry) -> Tensor:
    return switches.view(torch.int32) if g.switch_bits == 32 else switches


@triton.jit
def _line(window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """Where a window's line of 2-bit switches starts, its length, and the window's place in it."""
    row = window[0] * size[3] + window[1]
    if P.planar:
        line, length, element = row, size[4], window[2]
    else:
        line, length, element = row * size[4] + window[2], P.channels, window[3]
    return line * ((length + 3) // 4), length, element


@triton.jit
def _block_bytes(window: tl.tuple, size: tl.tuple, P: tl.constexpr) -> tl.tuple:
    start, length, _ = _line(window, size, P)
    byte = program(size[4], P)[1] * (P.elements // 4) + tl.arange(0, P.elements // 4)[None, :]
    return start + byte, (window[0] < size[0]) & (byte < (length + 3) // 4)


@triton.jit
def load_switches(
    switches: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr
) -> tl.tensor:
    """Of any windows. One that is not valid gets -1."""
    if P.bits == 2:
        start, _, element = _line(window, size, P)
        byte = tl.load(switches + start + (element >> 2), window[4], other=0).to(tl.int32)
        code = (byte >> (2 * (element & 3)).to(tl.int32)) & 3
    else:
        code = tl.load(switches + offset(window, size[3], size[4], P), window[4], other=0)
    return tl.where(window[4], code.to(tl.int32), -1)


@triton.jit
def load_own_pairs(
    switches: tl.tensor, window: tl.tuple, size: tl.tuple, P: tl.constexpr
) -> tl.tensor:
    """The 2-bit switches of this program's own windows, reading each byte once."""
    at, valid = _block_bytes(window, size, P)
    packed = tl.load(switches + at, valid, other=0).to(tl.int32)
    codes = (packed[:, :, None] >> (2 * tl.arange(0, 4))[None, None, :]) & 3
    return tl.reshape(codes, (P.lines, P.elements))


@triton.jit
def store_switches(
    switches: tl.tensor, window: tl.tuple, codes: tl.tensor, size: tl.tuple, P: tl.constexpr
) -> None:
    """Of this program's own windows."""
    if P.bits == 2:
        fours = tl.reshape(tl.where(window[4], codes, 0), (P.lines, P.elements // 4, 4))
        packed = tl.sum(fours << (2 * tl.arange(0, 4))[None, None, :], 2)
        at, valid = _block_bytes(window, size, P)
        tl.store(switches + at, packed.to(tl.uint8), valid)
    else:
        at = offset(window, size[3], size[4], P)
        tl.store(switches + at, codes.to(switches.dtype.element_ty), window[4])
