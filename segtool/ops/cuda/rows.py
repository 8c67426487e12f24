"""Kernels in which a program takes a run of one row of a channels_last tensor."""

from functools import lru_cache

import triton
import triton.language as tl

from segtool.ops.cuda.launch import Launch


@lru_cache(4096)
def over_rows(shape: tuple[int, ...], other: tuple[int, ...], block: int = 1024) -> Launch:
    """Its size is the height and width of that (N, C, H, W), then the `other` numbers."""
    batch, channels, height, width = shape
    grid = batch * height * triton.cdiv(width * channels, block), 1, 1
    return Launch(grid, (height, width, *other), {"C": channels, "BLOCK": block})


@triton.jit
def row_site(size: tl.tuple, C: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """The picture and y; and each lane's x, channel and offset, and whether it is inside."""
    runs = tl.cdiv(size[1] * C, BLOCK)
    row = (tl.program_id(0) // runs).to(tl.int64)
    element = tl.program_id(0) % runs * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * (size[1] * C) + element, element < size[1] * C
    return row // size[0], (row % size[0]).to(tl.int32), element // C, element % C, at, inside
