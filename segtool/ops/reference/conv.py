"""The fused convolutions, from the library's own."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from segtool.ops.arguments import Conv, Finish
from segtool.ops.geometry import halving
from segtool.ops.reference.finish import scale_and_finish
from segtool.ops.reference.max_unpool import gather, scatter


def convolved(c: Conv, x: Tensor, weight: Tensor) -> Tensor:
    convolve = F.conv_transpose2d if c.transposed else F.conv2d
    with torch.autocast(x.device.type, enabled=False):  # The sums are float32.
        return convolve(_operand(c, x), _operand(c, weight), padding=c.kernel // 2)


def dense_conv(c: Conv, x: Tensor, weight: Tensor, finish: Finish, ties: bool = False) -> None:
    scale_and_finish(convolved(c, x, weight), finish)


def dense_filter_grad(c: Conv, x: Tensor, grad: Tensor, grad_weight: Tensor) -> None:
    x, grad = (_operand(c, t) for t in ((grad, x) if c.transposed else (x, grad)))
    grad_weight.copy_(conv2d_weight(x, grad_weight.shape, grad, padding=c.kernel // 2))


def sparse_conv(c: Conv, values: Tensor, switches: Tensor, weight: Tensor, finish: Finish) -> None:
    dense_conv(c, _unpooled(c, values, switches), weight, finish)


def sparse_conv_backward(
    c: Conv,
    values: Tensor,
    switches: Tensor,
    weight: Tensor,
    grad: Tensor,
    grad_values: Tensor | None,
    grad_weight: Tensor | None,
    rectified: bool,
) -> None:
    if grad_weight is not None:
        dense_filter_grad(c, _unpooled(c, values, switches), grad, grad_weight)
    if grad_values is not None:
        big = convolved(c.reversed(), grad, weight)
        gather(halving(c.height, c.width), big, grad_values, switches, False)
        grad_values.masked_fill_((values == 0) & rectified, 0)


def _operand(c: Conv, x: Tensor) -> Tensor:
    return x.to(c.dtype).float()


def _unpooled(c: Conv, values: Tensor, switches: Tensor) -> Tensor:
    g = halving(c.height, c.width)
    scatter(g, values, big := g.new_big(values), switches, True)
    return big
