"""BatchNorm's statistics and gradient."""

import torch
from torch import Tensor

from segtool.ops.geometry import halving
from segtool.ops.reference.max_unpool import scatter

_PIXELS = 0, 2, 3


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    variance[:], mean[:] = torch.var_mean(x.to(mean.dtype), _PIXELS, correction=0)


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
