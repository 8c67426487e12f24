"""Cutting a tensor into blocks for the pooling kernels.

Both layouts are (planes, height, width, channels): NCHW is planar, with one channel. A line is the
innermost dimension, and a program handles a block of lines by a block of their elements. Every
output element has one writer, so there are no atomics.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda import launch
from segtool.ops.geometry import Geometry

_BLOCK_BYTES = 2048  # Four warps, each thread of which moves 16 bytes. Twice that is slower.
_LONGEST_RUN = 256
_MOST_UNROLLED = 16  # Of a window's elements.


@dataclass(frozen=True)
class Blocking:
    """What a kernel is compiled for. Triton 3.6 takes a number into a tuple only as a constexpr."""

    planar: bool
    channels: tl.constexpr
    kh: int
    kw: int
    sh: int
    sw: int
    ph: int
    pw: int
    halving: bool
    """2x2 windows with stride 2 that cover the big tensor, so they can go four pixels at a time."""
    cells: bool
    """Small windows with stride 2. Every 2x2 cell of pixels lies alike among those around it."""
    unrolled: bool
    bits: int
    lines: tl.constexpr
    elements: tl.constexpr
    wide: bool
    """Offsets need 64 bits."""


def over_windows(g: Geometry, big: Tensor) -> launch.Launch:
    """One lane for each element of the small tensor."""
    return _launch(g, big.shape, big.element_size(), False)


def over_pixels(g: Geometry, big: Tensor) -> launch.Launch:
    """For kernels that fill the big tensor: a lane for each of its elements, or for each cell."""
    return _launch(g, big.shape, big.element_size(), True)


@lru_cache(4096)
def _launch(g: Geometry, shape: torch.Size, element_size: int, fills: bool) -> launch.Launch:
    """Its size is the planes, the big tensor's height and width, then the small one's."""
    batch, channels = shape[:2]
    unrolled = g.kh * g.kw <= _MOST_UNROLLED
    cells = g.sh == g.sw == 2 and unrolled
    rows, columns = (-(-length // (1 + cells)) for length in g[1:3]) if fills else g[3:5]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    lines, length = (
        (planes * rows * columns, inner) if g.channels_last else (planes * rows, columns)
    )
    elements = min(max(triton.next_power_of_2(length), 4), _LONGEST_RUN)
    block_lines = _BLOCK_BYTES // element_size // elements
    padded = (g.height + g.kh + g.sh) * (g.width + g.kw + g.sw * _LONGEST_RUN)
    pixels = max(g.height * g.width, g.out_height * g.out_width)
    wide = max(pixels * planes * inner, padded) >= launch.NARROW_OFFSETS
    forms = g.is_halving, cells, unrolled, g.switch_bits
    blocks = tl.constexpr(block_lines), tl.constexpr(elements), wide
    plan = Blocking(not g.channels_last, tl.constexpr(inner), *g[5:], *forms, *blocks)
    grid = triton.cdiv(lines, block_lines) * triton.cdiv(length, elements), 1, 1
    aligned = () if g.channels_last or g.width % 16 else (2,) if g.out_width % 16 else (2, 4)
    return launch.Launch(grid, (planes, *g[1:5]), {"P": plan}, aligned)
