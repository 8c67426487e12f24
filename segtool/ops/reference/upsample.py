"""Nearest-neighbour upsampling."""

from torch import Tensor

from segtool.ops.geometry import Geometry
from segtool.ops.reference.windows import taps, window_sums


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    for _, windows, pixels in taps(g):
        big[pixels] = small[windows]


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    small.copy_(window_sums(g, big, small))
