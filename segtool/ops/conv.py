"""Convolutions joined to the pooling around them.

Each keeps the picture's size, so its filter is square and odd. Float32 on the CPU runs as one fused
kernel. Other dtypes, and CUDA, use the library's convolution between our other ops.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.batch_norm import relu_pool2d
from segtool.ops.fused_conv import fused_conv
from segtool.ops.geometry import halving
from segtool.ops.max_pool import max_pool2d
from segtool.ops.max_unpool import max_unpool2d
from segtool.ops.switches import Switches


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False, ties: bool = True
) -> Tensor:
    """Convolution, then ReLU if asked.

    Where no max pool follows, `ties=False` allows a faster method. It rounds flat areas unevenly.
    """
    if _fusable("conv2d", x, weight, bias):
        return fused_conv(x, weight, bias, relu=relu, ties=ties)[0]
    out = F.conv2d(x, weight, bias, padding=weight.shape[2] // 2)
    return out.relu_() if relu else out


def conv_pool2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = True
) -> tuple[Tensor, Switches]:
    """Convolution, ReLU and a 2x2 max pool that rounds up. The full-size result is never stored."""
    if _fusable("conv_pool2d", x, weight, bias):
        values, packed = fused_conv(x, weight, bias, relu=relu, pool=True)
        return values, Switches(packed, halving(x.shape[2], x.shape[3]), tuple(values.shape))
    out = F.conv2d(x, weight, bias, padding=weight.shape[2] // 2)
    return relu_pool2d(out) if relu else max_pool2d(out, 2, ceil_mode=True)


def unpool_conv2d(
    values: Tensor,
    switches: Switches,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    skip: Tensor | None = None,
    rectified: bool = False,
) -> Tensor:
    """Max unpool, convolution, plus `skip`, then ReLU if asked. The unpooled tensor is never built.

    `rectified` promises that `values` came from a ReLU. That would discard the gradient of its
    zeros, so it need not be computed.
    """
    op = "unpool_conv2d"
    fusable = _fusable(op, values, weight, bias, skip)
    shape = (values.shape[0], weight.shape[0], *switches.input_size)
    if skip is not None and skip.shape != shape:
        raise ValueError(
            f"{op}: skip must have the output's shape {shape}, got {tuple(skip.shape)}"
        )
    if fusable and switches.geometry.is_halving:
        fitted = switches.fitted(op, values, 1)
        return fused_conv(
            values, weight, bias, relu=relu, unpool=fitted, skip=skip, rectified=rectified
        )[0]
    out = conv2d(max_unpool2d(values, switches), weight, bias)
    out = out if skip is None else out + skip
    return out.relu_() if relu else out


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


def _fusable(
    op: str, x: Tensor, weight: Tensor, bias: Tensor | None, skip: Tensor | None = None
) -> bool:
    _check(op, x, weight, bias)
    for tensor in (x, weight, bias, skip):
        if tensor is not None and not (
            tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0
        ):
            return False
    return not torch.is_autocast_enabled("cpu")
