"""Launchers for BatchNorm, ReLU and pooling. Tensors are float32, dense and channels_last."""

from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.cpu.native import kernels


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    kernels().channel_moments(x, mean, variance)


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    kernels().scale_and_finish(x, finish)


def batch_norm_backward(
    x: Tensor,
    stats: Tensor,
    grad: Tensor,
    switches: Tensor | None,
    relu: bool,
    grad_x: Tensor,
    sums: Tensor,
) -> None:
    kernels().batch_norm_backward(x, stats, grad, switches, relu, grad_x, sums)
