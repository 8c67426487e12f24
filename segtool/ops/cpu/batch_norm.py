"""BatchNorm's statistics and gradient. Tensors are float32, dense and channels_last."""

from torch import Tensor

from segtool.ops.cpu.native import kernels


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    kernels().channel_moments(x, mean, variance)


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
