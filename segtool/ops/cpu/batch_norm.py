"""Launchers for BatchNorm, ReLU and pooling. Tensors are float32, dense and channels_last."""

from torch import Tensor

from segtool.ops.cpu.native import address, image, kernels


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    kernels().channel_moments(image(x), x.data_ptr(), mean.data_ptr(), variance.data_ptr())


def scale_and_finish(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    relu: bool,
    out: Tensor,
    switches: Tensor | None,
) -> None:
    finish = address(shift), 0, int(relu), out.data_ptr(), address(switches)
    kernels().scale_and_finish(image(x), x.data_ptr(), address(scale), finish)


def batch_norm_backward(
    x: Tensor,
    stats: Tensor,
    grad: Tensor,
    switches: Tensor | None,
    relu: bool,
    grad_x: Tensor,
    sums: Tensor,
) -> None:
    inputs = map(address, (x, stats, grad, switches))
    kernels().batch_norm_backward(image(x), *inputs, relu, grad_x.data_ptr(), sums.data_ptr())
