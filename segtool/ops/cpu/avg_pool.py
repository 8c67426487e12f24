"""Average pooling."""

from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.cpu.windows import sliding
from segtool.ops.geometry import Geometry


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    kernels().avg_pool(sliding(g, big), big, small, count_padding)


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    kernels().avg_pool_backward(sliding(g, big), small, big, count_padding)
