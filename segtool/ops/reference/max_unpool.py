"""Max unpooling."""

import torch
from torch import Tensor

from segtool.ops.geometry import Geometry
from segtool.ops.packing import unpack
from segtool.ops.reference.windows import accumulator, taps


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    positions = unpack(switches, g, small.shape[1])
    total = accumulator(big)
    # The windows over one pixel come in row order when their taps come in reverse.
    for position, windows, pixels in reversed(list(taps(g))):
        value = small[windows] if last_wins else total[pixels] + small[windows]
        total[pixels] = value.where(positions[windows] == position, total[pixels])
    big.copy_(total)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    positions = unpack(switches, g, small.shape[1])
    taken = torch.zeros_like(big, dtype=torch.bool)
    small.zero_()
    for position, windows, pixels in taps(g):
        named = (positions[windows] == position) & ~taken[pixels]
        small[windows] = big[pixels].where(named, small[windows])
        if last_wins:
            taken[pixels] |= named
