"""One autograd node for [unpool,] convolution, bias, [skip, ReLU, pool].

Forward takes the sparse path when the input is unpooled, and backward when the output was pooled:
a gradient that comes back through a max pool is an unpooled tensor too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from segtool.ops.arguments import GATES_PER_WORD, Conv, Finish
from segtool.ops.batch_norm import Recipe, recipe_for, refuse_second_derivative
from segtool.ops.derived import derived
from segtool.ops.geometry import as_channels_last, halving, new_image
from segtool.ops.max_unpool import gather, scatter
from segtool.ops.records import backend_of
from segtool.ops.reference.finish import behind_gates
from segtool.ops.registry import define, holds_switches, refuse_tangents
from segtool.ops.switches import Switches


class Steps(NamedTuple):
    """See ops/conv.py. A layer that pools does not unpool."""

    relu: bool
    pool: bool = False
    rectified: bool = False
    ties: bool = True
    dtype: torch.dtype = torch.float32
    """Of the products' operands."""
    result: torch.dtype | None = None


class _FusedConv(torch.autograd.Function):
    """`size` is the convolution's."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        skip: Tensor | None,
        unpool: Tensor | None,
        size: list[int],
        steps: Steps,
    ) -> tuple[Tensor, Tensor]:
        relu, pool, rectified, ties, *dtypes = steps
        terms = skip, None, bias, relu
        out, switches = _forward(x, weight, unpool, size, pool, ties, *terms, *dtypes)
        recipe = recipe_for(x)
        source = (x,) if recipe is None else recipe[:3]
        # ReLU's gates are kept in place of `out`, which the caller may then change in place.
        gates = _mark_gates(out) if relu else None
        ctx.save_for_backward(weight, gates, unpool, switches if pool else None, *source)
        ctx.size, ctx.rectified, ctx.source_relu = size, rectified, recipe and recipe.relu
        ctx.dtype = steps.dtype
        ctx.mark_non_differentiable(switches)
        return out, switches

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_tangents("conv2d", grad)
        weight, gates, unpool, pool, x, *affine = ctx.saved_tensors
        if affine:
            refuse_second_derivative()
            x = Recipe(x, affine[0], affine[1], ctx.source_relu).make()
        wants_x, wants_weight, wants_bias, wants_skip = ctx.needs_input_grad[:4]
        saved = x, weight, gates, unpool, pool, ctx.size, ctx.dtype
        if torch.is_grad_enabled():
            grad_x, grad_weight, grad_bias, gated = _differentiable_backward(grad, *saved)
        else:
            grad_x, grad_weight, grad_bias, gated = _backward(
                grad, *saved, ctx.rectified, wants_weight, wants_x, wants_bias
            )
        return (
            grad_x if wants_x else None,
            grad_weight if wants_weight else None,
            grad_bias if wants_bias else None,
            (grad if gates is None else gated) if wants_skip else None,
            *[None] * 3,
        )


def fused_conv(
    x: Tensor,
    weight: Tensor,
    unpool: Switches | None,
    skip: Tensor | None,
    scale: Tensor | None,
    bias: Tensor | None,
    steps: Steps,
) -> tuple[Tensor, Tensor]:
    """The result and, if pooled, its packed switches. A `scale` needs gradients to be off."""
    size = [x.shape[2], x.shape[3]] if unpool is None else list(unpool.input_size)
    packed = None if unpool is None else unpool.packed
    if torch.is_grad_enabled():
        return _FusedConv.apply(x, weight, bias, skip, packed, size, steps)
    refuse_tangents("conv2d", x, weight, bias, skip)
    terms = skip, scale, bias, steps.relu, steps.dtype, steps.result
    return _forward(x, weight, packed, size, steps.pool, steps.ties, *terms)


def _differentiable_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    gates: Tensor | None,
    unpool: Tensor | None,
    pool: Tensor | None,
    size: list[int],
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    """The backward op from simple ones, so that autograd can take a second derivative."""
    geometry, padding = list(halving(*size)), weight.shape[2] // 2
    x, weight, gated = x.to(dtype), weight.to(dtype), behind_gates(grad, gates).to(dtype)
    full = gated if pool is None else scatter(gated, geometry, pool, False)
    source = x if unpool is None else scatter(x, geometry, unpool, False)
    grad_x = F.conv_transpose2d(full, weight, padding=padding)
    if unpool is not None:
        grad_x = gather(grad_x, geometry, unpool, False)
    grad_weight = conv2d_weight(source, weight.shape, full, padding=padding)
    return grad_x, grad_weight, gated.sum((0, 2, 3)), gated


def _allocate_gates(out: Tensor) -> Tensor:
    words = (out.shape[1] + GATES_PER_WORD - 1) // GATES_PER_WORD
    return out.new_empty(out.shape[0], *out.shape[2:], words, dtype=torch.int16)


def _run_gates(out: Tensor) -> Tensor:
    gates = _allocate_gates(out)
    backend_of(out).mark_gates(as_channels_last(out), gates)
    return gates


def conv_of(
    x: Tensor,
    weight: Tensor,
    unpool: Tensor | None,
    size: Sequence[int],
    dtype: torch.dtype = torch.float32,
) -> Conv:
    outputs, inputs, kernel, _ = weight.shape
    g = halving(*size)
    expected = (inputs, *size) if unpool is None else (inputs, g.out_height, g.out_width)
    if x.shape[1:] != expected or not (unpool is None or holds_switches(unpool, g, x)):
        raise ValueError(f"conv2d: {tuple(x.shape)} or its switches do not fit a size of {size}")
    return Conv(x.shape[0], size[0], size[1], inputs, outputs, kernel, False, dtype)


def _allocate_forward(
    x: Tensor, weight: Tensor, _: Any, size: list[int], pool: bool, *rest: Any
) -> tuple[Tensor, Tensor]:
    if not pool:
        out = new_image(x, weight.shape[0], size[0], size[1], 1, rest[-1])
        return out, x.new_empty(0, dtype=torch.uint8)
    g = halving(*size)
    out = new_image(x, weight.shape[0], g.out_height, g.out_width, 1, rest[-1])
    return out, g.new_switches(out)


def _run_forward(
    x: Tensor,
    weight: Tensor,
    unpool: Tensor | None,
    size: list[int],
    pool: bool,
    ties: bool,
    skip: Tensor | None,
    scale: Tensor | None,
    shift: Tensor | None,
    relu: bool,
    dtype: torch.dtype,
    result: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    c, launch = conv_of(x, weight, unpool, size, dtype), backend_of(x)
    out, switches = _allocate_forward(x, weight, unpool, size, pool, result)
    shift = None if shift is None else shift.contiguous()
    skip = None if skip is None else as_channels_last(skip)
    finish = Finish(out, skip, scale, shift, relu, switches if pool else None)
    weight = weight if weight.is_contiguous() else derived(Tensor.contiguous, weight)
    if unpool is None:
        launch.dense_conv(c, as_channels_last(x), weight, finish, ties)
    else:
        launch.sparse_conv(c, as_channels_last(x), unpool, weight, finish)
    return out, switches


def _allocate_backward(
    grad: Tensor, x: Tensor, weight: Tensor, gates: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    wants_weight, wants_x, wants_bias = rest[-3:]
    return (
        new_image(x, *x.shape[1:], 1) if wants_x else x.new_empty(0),  # type: ignore[call-arg]
        weight.new_empty(weight.shape if wants_weight else 0),
        weight.new_empty(weight.shape[0] if wants_bias else 0),
        x.new_empty(0) if gates is None else new_image(grad, *grad.shape[1:], 1),  # type: ignore[call-arg]
    )


def _run_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    gates: Tensor | None,
    unpool: Tensor | None,
    pool: Tensor | None,
    size: list[int],
    dtype: torch.dtype,
    rectified: bool,
    wants_weight: bool,
    wants_x: bool,
    wants_bias: bool,
) -> tuple[Tensor, ...]:
    # A hook on saved tensors, such as `save_on_cpu`, may hand them back with any strides.
    gates, unpool, pool = (t if t is None else t.contiguous() for t in (gates, unpool, pool))
    c, launch = conv_of(x, weight, unpool, size, dtype), backend_of(x)
    results = _allocate_backward(grad, x, weight, gates, wants_weight, wants_x, wants_bias)
    grad_x, grad_weight, grad_bias, gated = results
    grad, x, weight = as_channels_last(grad), as_channels_last(x), weight.contiguous()
    if gates is not None or wants_bias:
        launch.gate_and_sum(grad, gates, gated, grad_bias if wants_bias else None)
        grad = grad if gates is None else gated
    finish = (
        Finish(grad_x, gate=x if rectified and unpool is not None else None) if wants_x else None
    )
    launch_backward(c, x, weight, unpool, pool, grad, finish, grad_weight if wants_weight else None)
    return results


def launch_backward(
    c: Conv,
    x: Tensor,
    weight: Tensor,
    unpool: Tensor | None,
    pool: Tensor | None,
    grad: Tensor,
    for_x: Finish | None,
    grad_weight: Tensor | None,
) -> None:
    """`grad` is past the ReLU. Behind an unpool, `for_x` can have only a gate, and that is `x`."""
    launch, back = backend_of(x), c.reversed()
    if unpool is not None:
        grad_x, rectified = (for_x.out, for_x.gate is not None) if for_x else (None, False)
        launch.sparse_conv_backward(c, x, unpool, weight, grad, grad_x, grad_weight, rectified)
    elif pool is not None:
        if grad_weight is not None:
            launch.sparse_conv_backward(back, grad, pool, weight, x, None, grad_weight, False)
        if for_x:
            launch.sparse_conv(back, grad, pool, weight, for_x)
    else:
        if grad_weight is not None:
            launch.dense_filter_grad(c, x, grad, grad_weight)
        if for_x:
            launch.dense_conv(back, grad, weight, for_x)


_forward = define(
    "_conv(Tensor x, Tensor weight, Tensor? unpool, SymInt[] size, bool pool, bool ties, "
    "Tensor? skip, Tensor? scale, Tensor? shift, bool relu, ScalarType dtype, ScalarType? result) "
    "-> (Tensor, Tensor)",
    _run_forward,
    _allocate_forward,
)
_mark_gates = define("_gates(Tensor out) -> Tensor", _run_gates, _allocate_gates)
_backward = define(
    "_conv_backward(Tensor grad, Tensor x, Tensor weight, Tensor? gates, Tensor? unpool, "
    "Tensor? pool, SymInt[] size, ScalarType dtype, bool rectified, bool wants_weight, "
    "bool wants_x, bool wants_bias) -> (Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _allocate_backward,
)
