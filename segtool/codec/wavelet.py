"""The 9/7 wavelet of JPEG 2000, by lifting. It is nearly orthonormal, and takes any size."""

from collections.abc import Sequence

import torch
from torch import Tensor

_LIFTS = (-1.586134342, -0.05298011854), (0.8829110762, 0.4435068522)
_GAIN, _BITS = 1.149604398, 14

Size = tuple[int, int]


def split(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """(N, C, H, W) floats as a picture of half the size and twice the brightness, and three bands
    of detail: across, down and diagonal."""
    smooth, rough = _split(x, 2)
    (low, across), (down, diagonal) = _split(smooth, 3), _split(rough, 3)
    return low, [across, down, diagonal]


def join(low: Tensor, bands: Sequence[Tensor]) -> Tensor:
    """Undoes `split`. With int64 tensors, the result is the same on every machine."""
    return _join(_join(low, bands[0], 3), _join(bands[1], bands[2], 3), 2)


def band_sizes(size: Size) -> list[Size]:
    height, width = size
    return [(height + 1 >> 1, width >> 1), (height >> 1, width + 1 >> 1), (height >> 1, width >> 1)]


def _split(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    evens, odds = (part.clone(memory_format=torch.contiguous_format) for part in _halves(x, dim))
    for predict, update in _LIFTS:
        _lift(odds, evens, dim, predict, 0)
        _lift(evens, odds, dim, update, 1)
    return evens.mul_(_GAIN), odds.div_(_GAIN)


def _join(low: Tensor, high: Tensor, dim: int) -> Tensor:
    evens, odds = _times(low, 1 / _GAIN), _times(high, _GAIN)
    for predict, update in reversed(_LIFTS):
        _lift(evens, odds, dim, -update, 1)
        _lift(odds, evens, dim, -predict, 0)
    shape = [*low.shape]
    shape[dim] += high.shape[dim]
    out = low.new_empty(shape)
    for part, values in zip(_halves(out, dim), (evens, odds), strict=True):
        part.copy_(values)
    return out


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return (x[:, :, ::2], x[:, :, 1::2]) if dim == 2 else (x[..., ::2], x[..., 1::2])


def _lift(target: Tensor, source: Tensor, dim: int, factor: float, before: int) -> None:
    """Adds each one's two neighbours, of which an edge repeats the nearest."""
    count, known = target.shape[dim], source.shape[dim]
    if not (count and known):
        return
    first, last = source.narrow(dim, 0, before), source.narrow(dim, known - 1, 1)
    source = torch.cat([first, source, last], dim)
    sums = source.narrow(dim, 0, count) + source.narrow(dim, 1, count)
    if target.is_floating_point():
        target.add_(sums, alpha=factor)
    else:
        target += _times(sums, factor)


def _times(x: Tensor, factor: float) -> Tensor:
    if x.is_floating_point():
        return x * factor
    return (x * round(factor * 2**_BITS)).add_(1 << _BITS - 1).bitwise_right_shift_(_BITS)
