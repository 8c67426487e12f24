"""Max unpooling."""

from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.cpu.windows import sliding
from segtool.ops.geometry import Geometry


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    kernels().scatter(sliding(g, big), small, switches, big, last_wins)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    kernels().gather(sliding(g, big), big, switches, small, last_wins)
