"""Max pooling."""

import torch
from torch import Tensor

from segtool.ops.geometry import Geometry
from segtool.ops.packing import pack
from segtool.ops.reference.windows import taps


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    positions = torch.full(small.shape, -1, device=small.device)
    small.fill_(-torch.inf)
    for position, windows, pixels in taps(g):
        value = big[pixels]
        wins = (value > small[windows]) | value.isnan() | (positions[windows] < 0)
        small[windows] = value.where(wins, small[windows])
        positions[windows].masked_fill_(wins, position)
    switches.copy_(pack(positions, g))
