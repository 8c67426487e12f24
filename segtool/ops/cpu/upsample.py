"""Nearest-neighbour upsampling."""

from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.cpu.windows import sliding
from segtool.ops.geometry import Geometry


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    kernels().upsample(sliding(g, big), small, big)


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    kernels().upsample_backward(sliding(g, big), big, small)
