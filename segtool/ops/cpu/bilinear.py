"""Launchers for bilinear enlarging. Tensors are float32, dense and channels_last."""

from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.cpu.native import kernels


def bilinear(small: Tensor, by: int, finish: Finish) -> None:
    kernels().bilinear(small, by, *finish.out.shape[2:], finish)


def bilinear_backward(big: Tensor, by: int, small: Tensor) -> None:
    kernels().bilinear_backward(big, by, *small.shape[2:], small)
