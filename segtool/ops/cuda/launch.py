"""Cutting a tensor into blocks and starting a kernel on them.

Both layouts are (planes, height, width, channels): NCHW is planar, with one channel. A line is the
innermost dimension, and a program handles a block of lines by a block of their elements. Every
output element has one writer, so there are no atomics.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.errors import SegtoolError, first_line
from segtool.ops.geometry import Geometry
from segtool.ops.pauses import pause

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

    _ready: dict[tuple[Any, ...], tuple[Callable[..., None], tuple[Any, ...]]] = field(
        default_factory=dict
    )

    def __call__(self, kernel: Any, *tensors: Any, repeats: int = 1, **constants: Any) -> None:
        """On the first tensor's device and its current stream. Programs take `repeats` blocks.

        Triton's own call works out what to run each time, which takes most of a launch.
        """
        if not isinstance(kernel, triton.JITFunction):  # As under its interpreter.
            kernel[self._grid(repeats)](*map(_raw, tensors), self.size, P=self.plan, **constants)
            return
        device = tensors[0].get_device()
        if device >= 0 and device != torch.cuda.current_device():
            with torch.cuda.device(device):
                self(kernel, *tensors, repeats=repeats, **constants)
            return
        addresses = [t if t is None else t.data_ptr() for t in tensors]
        kinds = [t if t is None else (t.dtype, t.data_ptr() % 16 == 0) for t in tensors]
        key = id(kernel), device, *kinds, *constants.values()
        if (ready := self._ready.get(key)) is None:
            ready = self._ready[key] = self._compile(kernel, tensors, repeats, constants)
        ready[0](*addresses, *ready[1])

    def _grid(self, repeats: int) -> tuple[int, int, int]:
        return triton.cdiv(self.line_blocks, repeats) * self.element_blocks, 1, 1

    def _compile(
        self, kernel: Any, tensors: tuple[Any, ...], repeats: int, constants: dict[str, Any]
    ) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """What starts the kernel, and its arguments after the tensors."""
        # Triton compiles again for each size that is 1 or a multiple of 16, and so for nearly every
        # picture. It is shown other sizes, except where a row's length allows wide loads.
        rows_align = [self.plan.planar and self.size[i] % 16 == 0 for i in (2, 4)]
        shown = 3, 3, 16 if rows_align[0] else 3, 3, 16 if all(rows_align) else 3
        shown = shown if max(self.size) < 1 << 31 else self.size
        named = {"size": self.size, "P": self.plan, **constants}
        try:
            with pause():
                arguments = *map(_raw, tensors), shown
                compiled = kernel.warmup(*arguments, grid=(1,), P=self.plan, **constants)
                start = compiled[self._grid(repeats)]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Its compilers and the driver have many kinds.
            raise SegtoolError(
                f"Triton cannot build segtool's CUDA kernels ({first_line(error)}). It needs a C "
                "compiler, Python's headers and a card that it knows; or use --device cpu"
            ) from error
        return start, tuple(named[name] for name in kernel.arg_names[len(tensors) :])


def over_windows(g: Geometry, big: Tensor) -> Launch:
    """One lane for each element of the small tensor."""
    return _launch(g, big.shape, big.element_size(), False)


def over_pixels(g: Geometry, big: Tensor) -> Launch:
    """For kernels that fill the big tensor: a lane for each of its elements, or for each 2x2."""
    return _launch(g, big.shape, big.element_size(), True)


@lru_cache(4096)
def _launch(g: Geometry, shape: torch.Size, element_size: int, fills: bool) -> Launch:
    """`shape` starts with the batch and the channels."""
    batch, channels = shape[:2]
    rows, columns = g[1:3] if fills and not g.is_halving else g[3:5]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    lines, length = (
        (planes * rows * columns, inner) if g.channels_last else (planes * rows, columns)
    )
    elements = min(max(triton.next_power_of_2(length), 4), _LONGEST_RUN)
    block_lines = _BLOCK_BYTES // element_size // elements
    padded = (g.height + g.kh + g.sh) * (g.width + g.kw + g.sw * _LONGEST_RUN)
    pixels = max(g.height * g.width, g.out_height * g.out_width)
    wide = max(pixels * planes * inner, padded) >= _NARROW_OFFSETS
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
