"""The launchers for the codec's odds."""

from collections.abc import Sequence

from torch import Tensor

from segtool.ops.arguments import Layers, Sites
from segtool.ops.cpu.native import has_vnni, kernels


def odds(groups: Sequence[Sites], layers: Layers, out: Tensor) -> None:
    kernels().odds(groups, layers, out, has_vnni())


def odds_backward(groups: Sequence[Sites], layers: Layers, grad: Tensor, *grads: Tensor) -> None:
    kernels().odds_backward(groups, layers, grad, *grads)
