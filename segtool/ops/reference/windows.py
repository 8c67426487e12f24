"""Going through pooling windows, a tap at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from segtool.ops.geometry import Geometry

Region = tuple[slice, ...]


def taps(g: Geometry) -> Iterator[tuple[int, Region, Region]]:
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


def accumulator(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=torch.promote_types(like.dtype, torch.float32))


def window_sums(g: Geometry, big: Tensor, small: Tensor) -> Tensor:
    total = accumulator(small)
    for _, windows, pixels in taps(g):
        total[windows] += big[pixels]
    return total
