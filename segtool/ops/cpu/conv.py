"""Launchers for the fused convolutions, and the rule that picks a method for each shape.

Images are float32, dense and channels_last. Filters are contiguous.
"""

from typing import Literal

import torch
from torch import Tensor

from segtool.ops.arguments import Conv, Finish
from segtool.ops.cpu.finish import scale_and_finish
from segtool.ops.cpu.max_unpool import gather, scatter
from segtool.ops.cpu.native import has_vnni, kernels
from segtool.ops.derived import derived
from segtool.ops.geometry import as_channels_last, halving
from segtool.ops.narrowing import may_narrow
from segtool.ops.reference import conv as library

Method = Literal[
    "direct", "few_inputs", "few_outputs", "winograd", "winograd4", "integer", "library"
]
FEW = 4


def dense_method(c: Conv, ties: bool = False, pool: bool = False) -> Method:
    """The rule behind these three functions is measured by benchmarks/conv_methods.py.

    With `ties`, equal patches must give equal results, as a switch depends on them.
    """
    if is_integer(c):
        return "integer"
    return _float_method(c, ties, pool)


def is_integer(c: Conv) -> bool:
    """With fewer channels, rounding takes as long as the products that it saves, and with fewer
    pixels, so does packing the filter."""
    is_large = c.inputs >= 16 and c.outputs >= 8 and c.pixels >= 768
    return may_narrow() and c.kernel in (3, 7) and is_large


def _float_method(c: Conv, ties: bool = False, pool: bool = False) -> Method:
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
    return "direct" if (method := _float_method(c)) == "few_inputs" else method


def is_sparse(c: Conv) -> bool:
    return c.kernel in (3, 5, 7)


def dense_conv(c: Conv, x: Tensor, weight: Tensor, finish: Finish, ties: bool = False) -> None:
    method = dense_method(c, ties, finish.switches is not None)
    if method == "library":
        scale_and_finish(as_channels_last(library.convolved(c, x, weight)), finish)
    elif method == "integer":
        _integer_conv(c, x, None, weight, finish)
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
    if is_integer(c):
        _integer_conv(c, values, switches, weight, finish)
    elif may_narrow() and (c.inputs, c.kernel) == (32, 3) and c.outputs <= FEW:
        kernels().few_outputs_integer(c, values, switches, weight, finish, has_vnni())
    elif is_sparse(c):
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


def _integer_conv(
    c: Conv, x: Tensor, switches: Tensor | None, weight: Tensor, finish: Finish
) -> None:
    packed = derived(_integer_filter, weight, Conv(1, 1, 1, *c[3:]))
    kernels().integer_conv(c, x, switches, packed, finish, has_vnni())


def _integer_filter(weight: Tensor, c: Conv) -> Tensor:
    packed = torch.empty(kernels().integer_filter_bytes(c), dtype=torch.uint8, device="cpu")
    kernels().pack_integer_filter(c, weight, packed)
    return packed


def _unpooled(c: Conv, values: Tensor, switches: Tensor) -> Tensor:
    g = halving(c.height, c.width)
    big = g.new_big(values)
    scatter(g, values, big, switches, True)
    return big
