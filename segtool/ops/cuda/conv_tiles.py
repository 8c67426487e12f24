"""How a convolution's products are cut up. The rules fit the best of about 1,000 tilings on an
H100, and then shrink until a program fits the card's shared memory.

A cell is a 2x2 block of pixels: one pooling window.
"""

from functools import cache
from typing import NamedTuple

import triton

from segtool.ops.arguments import Conv

_PIXELS = 64


class Tile(NamedTuple):
    by_cell: bool
    """A row of the product is a cell, with four times the columns. Otherwise it is a pixel."""
    down: int
    across: int
    """Cells."""
    outputs: int
    depth: int
    """Of the inputs under a filter, how many are multiplied at a time."""
    warps: int
    stages: int
    unpool_first: bool = False
    """By a kernel of its own. Otherwise as each tap is loaded."""

    def shared_bytes(self, itemsize: int) -> int:
        """With an input of that type. Filters are always of two bytes."""
        cells = self.down * self.across
        rows, columns = (cells, 4 * self.outputs) if self.by_cell else (4 * cells, self.outputs)
        return self.stages * self.depth * (itemsize * rows + 2 * columns)


class Split(NamedTuple):
    """Of a filter's gradient: one tensor is read once for each tap, and the other once."""

    swapped: bool
    """The first of those is the output's gradient, and not the input."""
    pixels: int
    depth: int
    outputs: int
    stages: int


def tile_for(c: Conv, unpools: bool, pools: bool, itemsize: int, room: int) -> Tile:
    tile = _best_tile(c.inputs, triton.next_power_of_2(c.outputs), c.kernel, unpools, pools)
    while tile.shared_bytes(itemsize) > room:
        smaller = {"outputs": 128} if tile.outputs > 128 else {"stages": tile.stages - 1}
        tile = tile._replace(**smaller)  # type: ignore[arg-type]
    return tile


def split_for(c: Conv, unpools: bool, itemsize: int, room: int) -> Split:
    swapped = c.outputs < c.inputs or (c.outputs == c.inputs and unpools)
    shifted, plain = (c.outputs, c.inputs) if swapped else (c.inputs, c.outputs)
    taps = c.kernel**2 * shifted
    depth = 32 if taps <= 32 else 64 if taps <= 256 else 128
    outputs = max(16, min(triton.next_power_of_2(plain), 64))
    stages = 1 if unpools and shifted != 32 else 3
    fitting = room // (itemsize * _PIXELS * (depth + outputs))
    return Split(swapped, _PIXELS, depth, outputs, min(stages, fitting))


@cache
def card(device: int) -> tuple[int, int]:
    """The shared memory that a program may have, and the number of multiprocessors."""
    if triton.knobs.runtime.interpret:
        return 1 << 18, 2
    facts = triton.runtime.driver.active.utils.get_device_properties(device)
    return facts["max_shared_mem"], facts["multiprocessor_count"]


def _best_tile(inputs: int, outputs: int, kernel: int, unpools: bool, pools: bool) -> Tile:
    first = unpools and inputs >= 64
    masks = unpools and not first
    if inputs < 16 and not (pools or masks):
        return Tile(False, 4, 16 if outputs <= 32 else 4, max(16, min(outputs, 64)), 32, 4, 1)
    if kernel > 1 and outputs <= (64 if kernel == 7 else 32):
        outputs, depth = max(4, min(outputs, 32)), 16 if inputs < 16 and kernel == 7 else 64
        small = (pools and outputs == 32 and kernel == 3) or (masks and outputs < 32)
        warps, stages = 4 if small or outputs < 32 else 8, 1 if masks or depth == 16 else 3
        return Tile(True, 8, 8 if small else 16, outputs, depth, warps, stages, first)
    depth = 64 if inputs >= 64 else 32
    if pools:
        return Tile(False, 8, 4, max(16, min(outputs, 128)), depth, 4, 3, first)
    return Tile(False, 4, 8, max(16, min(outputs, 256)), depth, 4 if outputs <= 64 else 8, 3, first)
