"""Max pooling."""

from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.cpu.windows import sliding
from segtool.ops.geometry import Geometry


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    kernels().max_pool(sliding(g, big), big, small, switches)
