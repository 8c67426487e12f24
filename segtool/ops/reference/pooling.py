"""Pooling and unpooling, a tap of the window at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from segtool.ops.geometry import Geometry
from segtool.ops.packing import pack, unpack, window_corners

Region = tuple[slice, ...]


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    positions = torch.full(small.shape, -1, device=small.device)
    small.fill_(-torch.inf)
    for position, windows, pixels in _taps(g):
        value = big[pixels]
        wins = (value > small[windows]) | value.isnan() | (positions[windows] < 0)
        small[windows] = value.where(wins, small[windows])
        positions[windows].masked_fill_(wins, position)
    switches.copy_(pack(positions, g))


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    positions = unpack(switches, g, small.shape[1])
    total = _accumulator(big)
    # The windows over one pixel come in row order when their taps come in reverse.
    for position, windows, pixels in reversed(list(_taps(g))):
        value = small[windows] if last_wins else total[pixels] + small[windows]
        total[pixels] = value.where(positions[windows] == position, total[pixels])
    big.copy_(total)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    positions = unpack(switches, g, small.shape[1])
    taken = torch.zeros_like(big, dtype=torch.bool)
    small.zero_()
    for position, windows, pixels in _taps(g):
        named = (positions[windows] == position) & ~taken[pixels]
        small[windows] = big[pixels].where(named, small[windows])
        if last_wins:
            taken[pixels] |= named


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    small.copy_(_window_sums(g, big, small) / _divisors(g, count_padding, big.device))


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    total = _accumulator(big)
    share = small.to(total.dtype) / _divisors(g, count_padding, big.device)
    for _, windows, pixels in reversed(list(_taps(g))):
        total[pixels] += share[windows]
    big.copy_(total)


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    for _, windows, pixels in _taps(g):
        big[pixels] = small[windows]


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    small.copy_(_window_sums(g, big, small))


def _taps(g: Geometry) -> Iterator[tuple[int, Region, Region]]:
    """Each position in a window, the windows in which it is a real pixel, and those pixels."""
    whole = slice(None), slice(None)
    for ky, rows, big_rows in _axis(g.height, g.out_height, g.kh, g.sh, g.ph):
        for kx, columns, big_columns in _axis(g.width, g.out_width, g.kw, g.sw, g.pw):
            yield ky * g.kw + kx, (*whole, rows, columns), (*whole, big_rows, big_columns)


def _axis(
    size: int, count: int, kernel: int, stride: int, pad: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        real = [i for i in range(count) if 0 <= i * stride - pad + tap < size]
        if real:
            first, last = (i * stride - pad + tap for i in (real[0], real[-1]))
            yield tap, slice(real[0], real[-1] + 1), slice(first, last + 1, stride)


def _accumulator(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=torch.promote_types(like.dtype, torch.float32))


def _window_sums(g: Geometry, big: Tensor, small: Tensor) -> Tensor:
    total = _accumulator(small)
    for _, windows, pixels in _taps(g):
        total[windows] += big[pixels]
    return total


def _divisors(g: Geometry, count_padding: bool, device: torch.device) -> Tensor:
    tops, lefts = window_corners(g, device)
    ph, pw = (g.ph, g.pw) if count_padding else (0, 0)
    rows = (tops + g.kh).clamp(max=g.height + ph) - tops.clamp(min=-ph)
    return rows * ((lefts + g.kw).clamp(max=g.width + pw) - lefts.clamp(min=-pw))
