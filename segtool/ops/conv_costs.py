"""How many multiplications the kernels really do, for the arguments of a fused op."""

from typing import Any

from torch import Tensor

from segtool.ops.arguments import Conv
from segtool.ops.cpu.conv import (
    FEW,
    Method,
    dense_method,
    filter_grad_method,
    is_integer,
    is_sparse,
)
from segtool.ops.fused_conv import conv_of
from segtool.ops.reference.finish import behind_gates


def forward_multiplies(
    x: Tensor,
    weight: Tensor,
    unpool: Tensor | None,
    size: list[int],
    pool: bool,
    ties: bool,
    *_: Any,
) -> int:
    c = conv_of(x, weight, unpool, size)
    if not x.is_cpu:  # Tensor cores multiply the zeros too.
        return _dense(c, "direct")
    is_dense = unpool is None or is_integer(c)
    return _dense(c, dense_method(c, ties, pool)) if is_dense else _sparse(c, x)


def backward_multiplies(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    gates: Tensor | None,
    unpool: Tensor | None,
    pool: Tensor | None,
    size: list[int],
    dtype: Any,
    rectified: bool,
    wants_weight: bool,
    wants_x: bool,
    _: bool,
) -> int:
    c, wanted = conv_of(x, weight, unpool, size), wants_weight + wants_x
    if not x.is_cpu:
        return wanted * _dense(c, "direct")
    if unpool is not None:
        return wanted * _sparse(c, x, rectified or not wants_x)
    if pool is not None:
        sparse = _sparse(c.reversed(), behind_gates(grad, gates))
        for_x = _dense(c, "integer") if is_integer(c.reversed()) else sparse
        return wants_weight * sparse + wants_x * for_x
    for_x, for_weight = _dense(c, dense_method(c.reversed())), _dense(c, filter_grad_method(c))
    return wants_weight * for_weight + wants_x * for_x


def _dense(c: Conv, method: Method) -> int:
    if method == "integer":  # A pair of products takes as long as one of floats.
        return _dense(c, "winograd4" if c.kernel == 3 else "winograd") // 2
    tile = {"winograd": 2, "few_inputs": 2, "winograd4": 4}.get(method, 1)
    return c.pixels * c.inputs * c.outputs * (tile + c.kernel - 1) ** 2 // tile**2


def _sparse(c: Conv, values: Tensor, skips_zeros: bool = True) -> int:
    if not is_sparse(c):
        return _dense(c, dense_method(c))
    skips_zeros &= c.kernel > 3 or c.outputs > FEW
    count = int(values.count_nonzero()) if skips_zeros else values.numel()
    return count * c.outputs * c.kernel**2
