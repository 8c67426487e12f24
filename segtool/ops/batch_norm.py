"""BatchNorm, ReLU and a 2x2 max pool: two passes over the input forward, and two backward.

Backward keeps the input and the switches, and works out ReLU's mask again.
"""

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.arguments import Finish
from segtool.ops.derived import derived
from segtool.ops.geometry import as_channels_last, halving
from segtool.ops.max_pool import max_pool2d
from segtool.ops.max_unpool import scatter
from segtool.ops.records import HALVES, OPS, SINGLE, Backend, Op, Sample, backend_of, fuses
from segtool.ops.registry import define, refuse_tangents
from segtool.ops.switches import Switches


class Recipe(NamedTuple):
    """Makes a BatchNorm's output again from what its own backward keeps anyway, so that the
    convolution behind it need not keep a copy."""

    x: Tensor
    scale: Tensor
    shift: Tensor
    relu: bool

    def make(self) -> Tensor:
        return _finish(*self, False)[0]


def recipe_for(out: Tensor) -> Recipe | None:
    """If `out` came from `batch_norm2d`, and has not been changed in place since."""
    if torch.compiler.is_compiling() or not out.requires_grad or out._version:
        return None
    source, *rest = getattr(out.grad_fn, "recipe", [lambda: None])
    x = source()
    return None if x is None else Recipe(x.detach(), *rest)


def refuse_second_derivative() -> None:
    """Call in backward, where gradients are on only under `create_graph=True`."""
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "batch_norm2d: the fused BatchNorm has no second derivative in training mode; "
            'use torch.nn.BatchNorm2d, or backend="torch"'
        )


def relu_pool2d(x: Tensor) -> tuple[Tensor, Switches]:
    """ReLU and a 2x2 max pool that rounds up. Backward keeps a flag per pooled value."""
    if not _fusable(x, "finish"):
        return max_pool2d(x.relu(), 2, ceil_mode=True)
    return _with_switches(x, *_ReluPool.apply(x, torch.is_grad_enabled()))


def batch_norm2d(x: Tensor, norm: torch.nn.BatchNorm2d, relu: bool = False) -> Tensor:
    """`norm(x)`, then ReLU if asked."""
    if _fusable(x, "batch_norm") and _is_learning(x, norm):
        return _normalise(x, norm, relu, False)[0]
    if _is_one_pass(x, norm):
        return _finish(x, *derived(scale_and_shift, norm), relu, False)[0]
    out = _stock(x, norm)
    return out.relu() if relu else out


def batch_norm_relu_pool2d(x: Tensor, norm: torch.nn.BatchNorm2d) -> tuple[Tensor, Switches]:
    """`norm(x)`, ReLU and a 2x2 max pool that rounds up."""
    if _fusable(x, "batch_norm") and _is_learning(x, norm):
        return _with_switches(x, *_normalise(x, norm, True, True))
    if _is_one_pass(x, norm):
        return _with_switches(x, *_finish(x, *derived(scale_and_shift, norm), True, True))
    return relu_pool2d(_stock(x, norm))


def fold_batch_norm(
    weight: Tensor, bias: Tensor | None, norm: torch.nn.BatchNorm2d
) -> tuple[Tensor, Tensor]:
    """The filter and bias of one convolution that equals this one and `norm` in eval mode."""
    scale, shift = scale_and_shift(norm, bias)
    return weight * scale.view(-1, 1, 1, 1), shift


def scale_and_shift(
    norm: torch.nn.BatchNorm2d, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """What adding `bias` and then `norm` in eval mode come to."""
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, torch.addcmul(norm.bias, mean if bias is None else mean - bias, scale, value=-1)


def is_fixed(norm: torch.nn.BatchNorm2d, channels: int, like: Tensor) -> bool:
    """Whether `norm` is a plain scale and shift, for that many channels of such a tensor."""
    if norm.training or not _is_complete(norm):
        return False
    weight, dtypes = norm.weight, (like.dtype, torch.promote_types(like.dtype, torch.float32))
    return weight.shape == (channels,) and weight.dtype in dtypes and weight.device == like.device


def _is_complete(norm: torch.nn.BatchNorm2d) -> bool:
    """Whether it has a weight, a bias and running statistics."""
    return norm.affine and norm.bias is not None and norm.track_running_stats


def _fusable(x: Tensor, kernel: str) -> bool:
    return x.dim() == 4 and fuses(kernel, x)


def _is_one_pass(x: Tensor, norm: torch.nn.BatchNorm2d) -> bool:
    """Whether `norm` is a scale and shift of which no derivative is wanted."""
    if torch.is_grad_enabled() or not (_fusable(x, "finish") and is_fixed(norm, x.shape[1], x)):
        return False
    refuse_tangents("batch_norm2d", x)
    return True


def _is_learning(x: Tensor, norm: torch.nn.BatchNorm2d) -> bool:
    """Whether `norm` uses the batch's statistics, in the way that the kernels do."""
    return (
        norm.training
        and _is_complete(norm)
        and norm.weight.dtype == torch.float32
        and norm.weight.device == x.device
        and x.shape[1] == norm.num_features
        and x.numel() > x.shape[1]
    )


def _stock(x: Tensor, norm: torch.nn.BatchNorm2d) -> Tensor:
    if x.numel() == norm.num_features and norm.track_running_stats:
        # One value per channel has no variance, so a 1x1 picture uses the running statistics.
        mean, variance = norm.running_mean, norm.running_var
        return F.batch_norm(x, mean, variance, norm.weight, norm.bias, eps=norm.eps)
    return torch.nn.BatchNorm2d.forward(norm, x)


def _with_switches(x: Tensor, values: Tensor, packed: Tensor) -> tuple[Tensor, Switches]:
    return values, Switches(packed, halving(x.shape[2], x.shape[3]), tuple(values.shape))


def _normalise(
    x: Tensor, norm: torch.nn.BatchNorm2d, relu: bool, pool: bool
) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    x = as_channels_last(x)
    mean, variance = _moments(x.detach())
    count = x.numel() // x.shape[1]
    rate: Any = norm.momentum
    if norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
        rate = 1 / norm.num_batches_tracked if rate is None else rate
    norm.running_mean.lerp_(mean, rate)
    norm.running_var.lerp_(variance * (count / (count - 1)), rate)
    inverse_deviation = (variance + norm.eps).rsqrt()
    return _BatchNorm.apply(x, norm.weight, norm.bias, mean, inverse_deviation, relu, pool)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        inverse_deviation: Tensor,
        relu: bool,
        pool: bool,
    ) -> tuple[Tensor, Tensor]:
        scale = weight * inverse_deviation
        shift = bias - mean * scale
        out, switches = _finish(x, scale, shift, relu, pool)
        stats = torch.stack([scale, shift, mean, inverse_deviation])
        ctx.save_for_backward(x, stats, switches if pool else None)
        ctx.relu = relu
        if not (pool or torch.compiler.is_compiling()):
            ctx.recipe = weakref.ref(x), scale, shift, relu  # Weak, so that backward frees x.
        ctx.mark_non_differentiable(switches)
        return out, switches

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_tangents("batch_norm2d", grad)
        refuse_second_derivative()
        x, stats, switches = ctx.saved_tensors
        grad_x, sums = _backward(x, stats, grad, switches, ctx.relu)
        return grad_x, sums[1], sums[0], None, None, None, None


class _ReluPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, learning: bool) -> tuple[Tensor, Tensor]:
        values, switches = _finish(x, None, None, True, True)
        # Not the values themselves, which the caller may then change in place.
        ctx.save_for_backward(values == 0 if learning else None, switches)
        ctx.geometry = list(halving(x.shape[2], x.shape[3]))
        ctx.mark_non_differentiable(switches)
        return values, switches

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
        closed, switches = ctx.saved_tensors
        return scatter(grad.masked_fill(closed, 0), ctx.geometry, switches, False), None


def _allocate_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.new_empty(x.shape[1], dtype=torch.float32)
    return mean, torch.empty_like(mean)


def _run_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    moments = _allocate_moments(x)
    backend_of(x).channel_moments(as_channels_last(x), *moments)
    return moments


def _allocate_finish(x: Tensor, _a: Any, _b: Any, _r: Any, pool: bool) -> tuple[Tensor, Tensor]:
    g = halving(x.shape[2], x.shape[3])
    if pool:
        return g.new_small(x), g.new_switches(x)
    return g.new_big(x), x.new_empty(0, dtype=torch.uint8)


def _run_finish(
    x: Tensor, scale: Tensor | None, shift: Tensor | None, relu: bool, pool: bool
) -> tuple[Tensor, Tensor]:
    out, switches = _allocate_finish(x, scale, shift, relu, pool)
    scale, shift = (t if t is None else t.contiguous() for t in (scale, shift))
    finish = Finish(out, None, scale, shift, relu, switches if pool else None)
    backend_of(x).scale_and_finish(as_channels_last(x), finish)
    return out, switches


def _allocate_backward(x: Tensor, stats: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return halving(x.shape[2], x.shape[3]).new_big(x), stats.new_empty(2, x.shape[1])


def _run_backward(
    x: Tensor, stats: Tensor, grad: Tensor, switches: Tensor | None, relu: bool
) -> tuple[Tensor, Tensor]:
    grads = _allocate_backward(x, stats)
    # A hook on saved tensors, such as `save_on_cpu`, may hand them back with any strides.
    x, stats, grad = as_channels_last(x), stats.contiguous(), as_channels_last(grad)
    switches = None if switches is None else switches.contiguous()
    backend_of(x).batch_norm_backward(x, stats, grad, switches, relu, *grads)
    return grads


_moments = define("_moments(Tensor x) -> (Tensor, Tensor)", _run_moments, _allocate_moments)
_finish = define(
    "_finish(Tensor x, Tensor? scale, Tensor? shift, bool relu, bool pool) -> (Tensor, Tensor)",
    _run_finish,
    _allocate_finish,
)
_backward = define(
    "_batch_norm_backward(Tensor x, Tensor stats, Tensor grad, Tensor? switches, bool relu) "
    "-> (Tensor, Tensor)",
    _run_backward,
    _allocate_backward,
)


def _norm_samples(x: Tensor) -> Iterator[Sample]:
    norm = torch.nn.BatchNorm2d(x.shape[1], device=x.device)
    yield Sample("batch norm", x, partial(batch_norm2d, norm=norm), norm)


def _finish_samples(x: Tensor) -> Iterator[Sample]:
    stock = partial(F.max_pool2d, kernel_size=2, ceil_mode=True)
    yield Sample("ReLU + pool", x, lambda x: relu_pool2d(x)[0], lambda x: stock(x.relu()))


OPS["batch_norm"] = Op(
    ("channel_moments", "batch_norm_backward"), _norm_samples, {"cpu": Backend(SINGLE)}
)
OPS["finish"] = Op(
    ("scale_and_finish", "mark_gates", "gate_and_sum"),
    _finish_samples,
    {"cpu": Backend(SINGLE), "cuda": Backend(SINGLE + HALVES)},
)
