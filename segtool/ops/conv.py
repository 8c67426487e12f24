"""Convolutions joined to the pooling around them.

Each keeps the picture's size, so its filter is square and odd. Float32 on the CPU runs as one fused
kernel, and so do float16 and bfloat16 on CUDA, as under autocast. All else uses the library's
convolution between our other ops.

`norm` is a BatchNorm that comes just before the ReLU. `ties=False` allows a faster method, which
rounds flat areas unevenly: it is for results on which no switch that is used depends.
`dtype` is the result's, where that should not be the products': they are summed in float32.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import BatchNorm2d
from torch.nn import functional as F

from segtool.ops.batch_norm import (
    batch_norm2d,
    batch_norm_relu_pool2d,
    fold_batch_norm,
    is_fixed,
    relu_pool2d,
    scale_and_shift,
)
from segtool.ops.conv_costs import backward_multiplies, forward_multiplies
from segtool.ops.derived import derived
from segtool.ops.fused_conv import Steps, fused_conv
from segtool.ops.geometry import halving
from segtool.ops.max_pool import max_pool2d
from segtool.ops.max_unpool import max_unpool2d
from segtool.ops.records import HALVES, OPS, SINGLE, Backend, Op, Sample, conv_dtype
from segtool.ops.switches import Switches


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    ties: bool = True,
    *,
    norm: BatchNorm2d | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Convolution, then ReLU if asked."""
    _check("conv2d", x, weight, bias)
    return _layer(x, weight, bias, norm, Steps(relu, ties=ties, result=dtype))[0]


def conv_pool2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = True,
    ties: bool = True,
    *,
    norm: BatchNorm2d | None = None,
) -> tuple[Tensor, Switches]:
    """Convolution, ReLU and a 2x2 max pool that rounds up. The full-size result is never stored."""
    _check("conv_pool2d", x, weight, bias)
    values, switches = _layer(x, weight, bias, norm, Steps(relu, pool=True, ties=ties))
    assert switches is not None
    return values, switches


def unpool_conv2d(
    values: Tensor,
    switches: Switches,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    skip: Tensor | None = None,
    rectified: bool = False,
    *,
    norm: BatchNorm2d | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Max unpool, convolution, plus `skip`, then ReLU if asked. The unpooled tensor is never built.

    `rectified` promises that `values` came from a ReLU. That would discard the gradient of its
    zeros, so it need not be computed.
    """
    _check("unpool_conv2d", values, weight, bias)
    shape = (values.shape[0], weight.shape[0], *switches.input_size)
    if skip is not None and skip.shape != shape:
        raise ValueError(
            f"unpool_conv2d: skip must have the output's shape {shape}, got {tuple(skip.shape)}"
        )
    steps = Steps(relu, rectified=rectified, result=dtype)
    return _layer(values, weight, bias, norm, steps, switches, skip)[0]


def upsample_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Nearest upsample by 2, convolution, then ReLU if asked, as one smaller convolution.

    Taps that fall on copies of one pixel are added up first, which leaves 4 of a 3x3 filter's 9.
    """
    _check("upsample_conv2d", x, weight, bias)
    folded = F.avg_pool2d(F.pad(weight, (1, 1, 1, 1)), 2, stride=1, divisor_override=1)
    folded = folded.flip(2, 3).transpose(0, 1)
    out = F.conv_transpose2d(x, folded, bias, stride=2, padding=weight.shape[2] // 2)
    return out.relu_() if relu else out


def _check(op: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if weight.dim() != 4 or weight.shape[2] != weight.shape[3] or weight.shape[2] % 2 == 0:
        raise ValueError(f"{op}: the filter must be square and odd, got {tuple(weight.shape)}")
    if x.dim() != 4 or x.shape[1] != weight.shape[1]:
        raise ValueError(f"{op}: input must be (N, {weight.shape[1]}, H, W), got {tuple(x.shape)}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"{op}: bias must be ({weight.shape[0]},), got {tuple(bias.shape)}")


def _layer(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    norm: BatchNorm2d | None,
    steps: Steps,
    unpool: Switches | None = None,
    skip: Tensor | None = None,
) -> tuple[Tensor, Switches | None]:
    fixed = norm is not None and is_fixed(norm, len(weight), weight)
    fixed = fixed and norm is not None and norm.weight.dtype == weight.dtype
    dtype = conv_dtype(x, weight, bias, skip) if weight.numel() else None
    fused = dtype is not None
    if dtype == torch.float32 and steps.result not in (None, dtype):
        fused = False
    elif dtype is not None and dtype != torch.float32:
        finishes = fixed if norm is not None else steps.relu or bias is not None
        pools = unpool is not None or (steps.pool and (norm is None or fixed))
        fused = _beats_cudnn(x, weight, finishes or skip is not None, pools)
        result = steps.result or (dtype if skip is None else torch.promote_types(dtype, skip.dtype))
        steps = steps._replace(dtype=dtype, result=result)
    if unpool is not None and fused and unpool.geometry.is_halving:
        unpool = unpool.fitted("unpool_conv2d", x, 1)
    elif unpool is not None:
        x, unpool = max_unpool2d(x, unpool), None
    scale = None
    if norm is not None and fixed:
        if fused and not torch.is_grad_enabled():
            (scale, bias), norm = derived(scale_and_shift, norm, bias), None
        elif skip is None:
            (weight, bias), norm = fold_batch_norm(weight, bias, norm), None

    if fused and norm is None:
        out, packed = fused_conv(x, weight, unpool, skip, scale, bias, steps)
        if not steps.pool:
            return out, None
        return out, Switches(packed, halving(x.shape[2], x.shape[3]), tuple(out.shape))
    if fused:
        bare = steps._replace(relu=False, pool=False)
        out = fused_conv(x, weight, unpool, skip, None, bias, bare)[0]
    else:
        out = F.conv2d(x, weight, bias, padding=weight.shape[2] // 2)
        out = out if skip is None else out + skip
        out = out if steps.result is None else out.to(steps.result)
    if steps.pool and steps.relu:
        return relu_pool2d(out) if norm is None else batch_norm_relu_pool2d(out, norm)
    if norm is not None:
        out = batch_norm2d(out, norm, steps.relu)
    elif steps.relu:
        out = out.relu_()
    return max_pool2d(out, 2, ceil_mode=True) if steps.pool else (out, None)


def _beats_cudnn(x: Tensor, weight: Tensor, finishes: bool, pools: bool) -> bool:
    """From 64 channels on, cuDNN's bare 3x3 convolution is faster on an H100, so ours must save it
    a pass over memory: one that `finishes` the sums, or `pools` or unpools. To measure that on
    another card, run benchmarks/gpu_layers.py."""
    outputs, inputs, kernel, _ = weight.shape
    if kernel > 7:
        return False
    if min(inputs, outputs) < 64:
        return True
    if torch.is_grad_enabled():
        return max(inputs, outputs) == 64 and (pools or kernel == 7)
    return (finishes or pools or kernel == 7) and min(x.shape[2:]) >= 16  # Or tiles stand empty.


def _samples(x: Tensor) -> Iterator[Sample]:
    weight, (values, switches) = x.new_ones(8, x.shape[1], 3, 3).tril(), max_pool2d(x, 2)
    stock = partial(F.conv2d, weight=weight, padding=1)
    yield Sample("conv", x, partial(conv2d, weight=weight), stock)
    ours = partial(unpool_conv2d, switches=switches, weight=weight)
    yield Sample("unpool + conv", values, ours, lambda x: stock(max_unpool2d(x, switches)))


OPS["conv"] = Op(
    ("dense_conv", "dense_filter_grad", "sparse_conv", "sparse_conv_backward"),
    _samples,
    # Triton uses no tensor cores on an older card, where cuDNN does.
    {"cpu": Backend(SINGLE), "cuda": Backend(HALVES, oldest_gpu=8)},
    {"_conv": forward_multiplies, "_conv_backward": backward_multiplies, "_gates": lambda out: 0},
)
