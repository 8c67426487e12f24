"""SSIM. In sums and differences, it needs four local means where it usually takes five."""

import torch
from torch import Tensor
from torch.nn import functional as F


def similarity(x: Tensor, y: Tensor, window: tuple[int, int], level: float, out: Tensor) -> None:
    both = torch.cat([x + y - level, x - y])
    means, squares = (F.avg_pool2d(t, window, 1).unflatten(0, (2, -1)) for t in (both, both * both))
    count = window[0] * window[1]
    spread = (squares - means * means).clamp(min=0) * (count / max(count - 1, 1))
    bright, gap = (means[0] + level).square() + 2 * 0.01**2, means[1].square()
    varied = spread[0] + 2 * 0.03**2
    out.copy_((bright - gap) / (bright + gap) * ((varied - spread[1]) / (varied + spread[1])))
