"""Launchers for the fused convolutions, and the rule that picks a method for each shape.

Images are float32, dense and channels_last. Filters are contiguous.
"""

from typing import Literal

from torch import Tensor

from segtool.ops.arguments import Conv, Finish
from segtool.ops.cpu.finish import scale_and_finish
from segtool.ops.cpu.max_unpool import gather, scatter
from segtool.ops.cpu.native import kernels
from segtool.ops.geometry import as_channels_last, halving
from segtool.ops.reference import conv as library

Method = Literal["direct", "few_inputs", "few_outputs", "winograd", "winograd4", "library"]
FEW = 4


def dense_method(c: Conv, ties: bool = False, pool: bool = False) -> Method:
    """The rule behind these three functions is measured by benchmarks/conv_methods.py.

    With `ties`, equal patches must give equal results, as a switch depends on them.
    """
    if c.kernel > 7:
        return "library"
    if c.inputs <= FEW:
        return "few_inputs" if c.kernel == 3 else "direct"
    if c.outputs <= FEW and not pool:
        return "few_outputs"
    if c.kernel == 3:
        # Transforming the filter takes enough tiles to pay for, and their overhang is wasted.
        tiles = c.batch * -(-c.height // 4) * -(-c.width // 4)
        large = tiles >= 48 and 12 * tiles <= c.pixels
        return "winograd4" if large and not ties else "winograd"
    return "winograd" if c.kernel == 7 else "library"


def filter_grad_method(c: Conv) -> Method:
    return "direct" if (method := dense_method(c)) == "few_inputs" else method


def is_sparse(c: Conv) -> bool:
    return c.kernel in (3, 5, 7)


def dense_conv(c: Conv, x: Tensor, weight: Tensor, finish: Finish, ties: bool = False) -> None:
    method = dense_method(c, ties, finish.switches is not None)
    if method == "library":
        scale_and_finish(as_channels_last(library.convolved(c, x, weight)), finish)
    else:
        getattr(kernels(), f"{method}_conv")(c, x, weight, finish)


def dense_filter_grad(c: Conv, x: Tensor, grad: Tensor, grad_weight: Tensor) -> None:
    method = filter_grad_method(c)
    if method == "few_outputs":
        dense_filter_grad(c.reversed(), grad, x, grad_weight)
    elif method == "library":
        library.dense_filter_grad(c, x, grad, grad_weight)
    else:
        getattr(kernels(), f"{method}_filter_grad")(c, x, grad, grad_weight)


def sparse_conv(c: Conv, values: Tensor, switches: Tensor, weight: Tensor, finish: Finish) -> None:
    if is_sparse(c):
        kernels().sparse_conv(c, values, switches, weight, finish)
    else:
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
    if is_sparse(c):
        tensors = values, switches, weight, grad, grad_values, grad_weight
        kernels().sparse_conv_backward(c, *tensors, rectified)
        return
    big = _unpooled(c, values, switches)
    if grad_weight is not None:
        dense_filter_grad(c, big, grad, grad_weight)
    if grad_values is not None:
        dense_conv(c.reversed(), grad, weight, Finish(big))
        gather(halving(c.height, c.width), big, grad_values, switches, False)
        grad_values.masked_fill_((values == 0) & rectified, 0)


def _unpooled(c: Conv, values: Tensor, switches: Tensor) -> Tensor:
    g = halving(c.height, c.width)
    big = g.new_big(values)
    scatter(g, values, big, switches, True)
    return big
