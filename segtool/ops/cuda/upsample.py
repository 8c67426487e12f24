"""Nearest upsampling: its blocks are pooling windows whose stride equals their size."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.cuda.blocks import over_pixels, over_windows
from segtool.ops.cuda.windows import (
    cover,
    load_small,
    pixel_site,
    store_big,
    store_four,
    store_small,
    window_site,
    window_sum,
)
from segtool.ops.geometry import Geometry


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    over_pixels(g, big)(_upsample, small, big)


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    over_windows(g, big)(_upsample_backward, big, small)


@triton.jit
def _upsample(small: tl.tensor, big: tl.tensor, size: tl.tuple, P: tl.constexpr) -> None:
    if P.halving:
        window = window_site(size, P)
        value = load_small(small, window, size, P)
        store_four(big, window, (value, value, value, value), size, P, True)
    else:
        pixel = pixel_site(size, P)
        store_big(
            big, pixel, load_small(small, cover(pixel, 0, size, P)[0], size, P), size, P, True
        )


@triton.jit
def _upsample_backward(big: tl.tensor, small: tl.tensor, size: tl.tuple, P: tl.constexpr) -> None:
    window = window_site(size, P)
    store_small(small, window, window_sum(big, window, size, P), size, P, False)
