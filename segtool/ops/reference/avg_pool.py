"""Average pooling."""

import torch
from torch import Tensor

from segtool.ops.geometry import Geometry
from segtool.ops.packing import window_corners
from segtool.ops.reference.windows import accumulator, taps, window_sums


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    small.copy_(window_sums(g, big, small) / _divisors(g, count_padding, big.device))


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    total = accumulator(big)
    share = small.to(total.dtype) / _divisors(g, count_padding, big.device)
    for _, windows, pixels in reversed(list(taps(g))):
        total[pixels] += share[windows]
    big.copy_(total)


def _divisors(g: Geometry, count_padding: bool, device: torch.device) -> Tensor:
    tops, lefts = window_corners(g, device)
    ph, pw = (g.ph, g.pw) if count_padding else (0, 0)
    rows = (tops + g.kh).clamp(max=g.height + ph) - tops.clamp(min=-ph)
    return rows * ((lefts + g.kw).clamp(max=g.width + pw) - lefts.clamp(min=-pw))
