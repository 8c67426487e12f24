"""SSIM of float32, channels_last tensors, by the sums and differences of the reference."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.rows import over_rows, row_site


def similarity(x: Tensor, y: Tensor, window: tuple[int, int], level: float, out: Tensor) -> None:
    launch = over_rows(out.shape, x.shape[2:], 512)
    launch(_similarity, x, y, x.new_full((1,), level), out, DOWN=window[0], ACROSS=window[1])


@triton.jit
def _similarity(
    x: tl.tensor,
    y: tl.tensor,
    levels: tl.tensor,
    out: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> None:
    picture, top, left, channel, at, inside = row_site(size, C, BLOCK)
    level, nothing = tl.load(levels), tl.zeros((BLOCK,), tl.float32)
    both, gap, both_squared, gap_squared = nothing, nothing, nothing, nothing
    for down in range(DOWN):
        row = (picture * size[2] + top + down) * (size[3] * C) + (left * C + channel)
        for across in tl.static_range(ACROSS):
            a, b = tl.load(x + row + across * C, inside), tl.load(y + row + across * C, inside)
            plus, minus = a + b - level, a - b
            both, both_squared = both + plus, both_squared + plus * plus
            gap, gap_squared = gap + minus, gap_squared + minus * minus
    COUNT: tl.constexpr = DOWN * ACROSS
    UNBIASED: tl.constexpr = COUNT / (COUNT - 1) if COUNT > 1 else 1.0
    both, gap = both / COUNT, gap / COUNT
    varied = tl.maximum(both_squared / COUNT - both * both, 0) * UNBIASED + 2 * 0.03 * 0.03
    differs = tl.maximum(gap_squared / COUNT - gap * gap, 0) * UNBIASED
    bright, gap = (both + level) * (both + level) + 2 * 0.01 * 0.01, gap * gap
    score = (bright - gap) / (bright + gap) * ((varied - differs) / (varied + differs))
    tl.store(out + at, score, inside)
