"""Cutting a tensor into blocks and starting a kernel on them.

Both layouts are (planes, height, width, channels): NCHW is planar, with one channel. A line is the
innermost dimension, and a program handles a block of lines by a block of their elements. Every
output element has one writer, so there are no atomics.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.geometry import Geometry

# Four warps each moving 16 bytes a thread, twice. Chosen from the PTX, not yet from timings.
_BLOCK_BYTES = 4096
_LONGEST_RUN = 256
_NARROW_OFFSETS = (1 << 31) - (1 << 20)  # Leaves room for the masked lanes of the last block.


@dataclass(frozen=True)
class Plan:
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
    bits: int
    lines: tl.constexpr
    elements: tl.constexpr
    wide: bool
    """Offsets need 64 bits."""


@dataclass(frozen=True)
class Launch:
    plan: Plan
    size: tuple[int, int, int, int, int]
    """Planes, the big tensor's height and width, then the small one's."""
    line_blocks: int
    element_blocks: int

    def __call__(self, kernel: Any, *arguments: Any, repeats: int = 1, **constants: Any) -> None:
        """On the first argument's device and its current stream. Programs take `repeats` blocks."""
        first = arguments[0]
        grid = (triton.cdiv(self.line_blocks, repeats) * self.element_blocks,)
        with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
            kernel[grid](*map(_raw, arguments), self.size, P=self.plan, **constants)


def over_windows(g: Geometry, big: Tensor) -> Launch:
    """One lane for each element of the small tensor."""
    return _launch(g, big, g.out_height, g.out_width)


def over_pixels(g: Geometry, big: Tensor) -> Launch:
    """For kernels that fill the big tensor: a lane for each of its elements, or for each 2x2."""
    return over_windows(g, big) if g.is_halving else _launch(g, big, g.height, g.width)


def _launch(g: Geometry, big: Tensor, rows: int, columns: int) -> Launch:
    batch, channels = big.shape[:2]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    lines, length = (
        (planes * rows * columns, inner) if g.channels_last else (planes * rows, columns)
    )
    elements = min(max(triton.next_power_of_2(length), 4), _LONGEST_RUN)
    block_lines = _BLOCK_BYTES // big.element_size() // elements
    padded = (g.height + g.kh + g.sh) * (g.width + g.kw + g.sw * _LONGEST_RUN)
    wide = max(big.numel(), g.out_height * g.out_width * planes * inner, padded) >= _NARROW_OFFSETS
    blocks = tl.constexpr(block_lines), tl.constexpr(elements), wide
    plan = Plan(
        not g.channels_last, tl.constexpr(inner), *g[5:], g.is_halving, g.switch_bits, *blocks
    )
    size = planes, g.height, g.width, g.out_height, g.out_width
    return Launch(plan, size, triton.cdiv(lines, block_lines), triton.cdiv(length, elements))


def _raw(argument: Any) -> Any:
    """Kernels convert bfloat16 by hand, so that the interpreter rounds it as a GPU does."""
    is_bfloat16 = isinstance(argument, Tensor) and argument.dtype == torch.bfloat16
    return argument.view(torch.int16) if is_bfloat16 else argument
