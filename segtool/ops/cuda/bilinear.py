"""Bilinear enlarging of channels_last tensors."""

import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.cuda.rows import over_rows, row_site
from segtool.ops.cuda.windows import narrow, widen


def bilinear(small: Tensor, by: int, finish: Finish) -> None:
    tensors = small, finish.skip, finish.scale, finish.shift, finish.out
    over_rows(finish.out.shape, small.shape[2:])(_bilinear, *tensors, BY=by, RELU=finish.relu)


def bilinear_backward(big: Tensor, by: int, small: Tensor) -> None:
    over_rows(small.shape, big.shape[2:])(_bilinear_backward, big, small, BY=by)


@triton.jit
def _between(place: tl.tensor, length: tl.tensor, BY: tl.constexpr) -> tl.tuple:
    """The two small places around a big one, and the second's share."""
    halves = tl.maximum(2 * place + 1 - BY, 0)
    first = halves // (2 * BY)
    return first, tl.minimum(first + 1, length - 1), (halves % (2 * BY)).to(tl.float32) * (0.5 / BY)


@triton.jit
def _share(big: tl.tensor, small: tl.tensor, length: tl.tensor, BY: tl.constexpr) -> tl.tensor:
    first, second, share = _between(big, length, BY)
    return tl.where(first == small, 1 - share, 0) + tl.where(second == small, share, 0)


@triton.jit
def _bilinear(
    small: tl.tensor,
    skip: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
    BY: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    picture, y, x, channel, at, inside = row_site(size, C, BLOCK)
    rows, columns = _between(y, size[2], BY), _between(x, size[3], BY)
    value = tl.zeros((BLOCK,), tl.float32)
    for i in tl.static_range(2):
        row = small + (picture * size[2] + rows[i]) * (size[3] * C)
        left = widen(tl.load(row + (columns[0] * C + channel), inside))
        right = widen(tl.load(row + (columns[1] * C + channel), inside))
        value += (left + (right - left) * columns[2]) * (rows[2] if i else 1 - rows[2])
    if skip is not None:
        value += widen(tl.load(skip + at, inside))
    if scale is not None:
        value = value * widen(tl.load(scale + channel)) + widen(tl.load(shift + channel))
    if RELU:
        value = tl.where(value < 0, 0, value)
    tl.store(out + at, narrow(value, out, False), inside)


@triton.jit
def _bilinear_backward(
    big: tl.tensor,
    small: tl.tensor,
    size: tl.tuple,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
    BY: tl.constexpr,
) -> None:
    picture, y, x, channel, at, inside = row_site(size, C, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for down in range(2 * BY):
        big_y = BY * y - BY // 2 + down
        row = big + (picture * size[2] + big_y) * (size[3] * C)
        ys = big_y + tl.zeros_like(x)  # Triton 3.9's interpreter cannot mask by a scalar.
        live, share = inside & (ys >= 0) & (ys < size[2]), _share(big_y, y, size[0], BY)
        for across in tl.static_range(2 * BY):
            big_x = BY * x - BY // 2 + across
            real = live & (big_x >= 0) & (big_x < size[3])
            value = widen(tl.load(row + (big_x * C + channel), real, other=0))
            total += value * (share * _share(big_x, x, size[1], BY))
    tl.store(small + at, narrow(total, small, False), inside)
