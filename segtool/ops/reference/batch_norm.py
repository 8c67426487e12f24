"""BatchNorm, ReLU and pooling."""

import torch
from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.geometry import halving
from segtool.ops.reference.pooling import max_pool, scatter

_PIXELS = 0, 2, 3


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    variance[:], mean[:] = torch.var_mean(x.to(mean.dtype), _PIXELS, correction=0)


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    x = x.float()
    x = x if finish.skip is None else x + finish.skip
    x = x if finish.scale is None else x * finish.scale[:, None, None]
    x = x if finish.shift is None else x + finish.shift[:, None, None]
    x = x.relu() if finish.relu else x
    x = x if finish.gate is None else x.masked_fill(finish.gate == 0, 0)
    if finish.switches is None:
        finish.out.copy_(x)
    else:
        best = torch.empty_like(finish.out, dtype=x.dtype)  # It is chosen before it is rounded.
        max_pool(halving(*x.shape[2:]), x, best, finish.switches)
        finish.out.copy_(best)


def batch_norm_backward(
    x: Tensor,
    stats: Tensor,
    grad: Tensor,
    switches: Tensor | None,
    relu: bool,
    grad_x: Tensor,
    sums: Tensor,
) -> None:
    scale, shift, mean, inverse_deviation = stats[..., None, None]
    if switches is not None:
        scatter(halving(*x.shape[2:]), grad, grad := torch.empty_like(x), switches, False)
    grad = (grad.masked_fill(x * scale + shift <= 0, 0) if relu else grad).to(sums.dtype)
    normal = (x - mean) * inverse_deviation
    sums[0], sums[1] = grad.sum(_PIXELS), (grad * normal).sum(_PIXELS)
    level, slope = sums[..., None, None] / x[:, 0].numel()
    grad_x.copy_(scale * (grad - level - normal * slope))
