"""Where pooling windows lie, and the checks on every op's arguments."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Pair = int | Sequence[int]

# The kernels number dtypes by their place here.
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# Kernels hold a position inside a window, and a vector's worth of strides, in 32 bits.
LARGEST_WINDOW = 1 << 24


class Geometry(NamedTuple):
    """How a big (N, C, height, width) tensor and its small, pooled version line up."""

    channels_last: int
    height: int
    width: int
    out_height: int
    out_width: int
    kh: int
    kw: int
    sh: int
    sw: int
    ph: int
    pw: int

    @property
    def switch_bits(self) -> int:
        window = self.kh * self.kw
        return 2 if window <= 4 else 8 if window <= 256 else 32

    @property
    def overlapping(self) -> bool:
        return self.kh > self.sh or self.kw > self.sw

    @property
    def covers(self) -> int:
        """The most windows that can lie over one pixel."""
        return -(-self.kh // self.sh) * -(-self.kw // self.sw)

    @property
    def is_halving(self) -> bool:
        """Whether these are SegNet's windows: 2x2, stride 2, rounding up."""
        return self == halving(self.height, self.width, self.channels_last)

    def dense(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=layout(self.channels_last))

    def new_big(self, like: Tensor) -> Tensor:
        return new_image(like, like.shape[1], self.height, self.width, self.channels_last)

    def new_small(self, like: Tensor) -> Tensor:
        return new_image(like, like.shape[1], self.out_height, self.out_width, self.channels_last)

    def packed_shape(self, batch: int, channels: int) -> tuple[int, int, int, int]:
        """Switches follow the small tensor's memory order; each innermost line starts on a byte."""
        if self.channels_last:
            return batch, self.out_height, self.out_width, (channels * self.switch_bits + 7) // 8
        return batch, channels, self.out_height, (self.out_width * self.switch_bits + 7) // 8

    def new_switches(self, like: Tensor) -> Tensor:
        return like.new_empty(self.packed_shape(like.shape[0], like.shape[1]), dtype=torch.uint8)


def halving(height: int, width: int, channels_last: int = 1) -> Geometry:
    out = (height + 1) // 2, (width + 1) // 2
    return Geometry(channels_last, height, width, *out, 2, 2, 2, 2, 0, 0)


def layout(channels_last: int) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def as_channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def new_image(
    like: Tensor,
    channels: int,
    height: int,
    width: int,
    channels_last: int,
    dtype: torch.dtype | None = None,
) -> Tensor:
    shape = like.shape[0], channels, height, width
    if channels_last:  # Half the time of asking for a memory format.
        return like.new_empty_strided(
            shape, (height * width * channels, 1, width * channels, channels), dtype=dtype
        )
    return like.new_empty(shape, dtype=dtype)


def is_channels_last(x: Tensor) -> int:
    """1 if channels are innermost in memory, as they do in a crop of such a tensor too."""
    if x.dim() != 4 or x.shape[1] == 1:
        return 0
    if x.is_contiguous(memory_format=torch.channels_last):
        return 1
    return 1 if not x.is_contiguous() and 0 < x.stride(1) < x.stride(3) else 0


def batched(op: str, x: Tensor) -> Tensor:
    """`x` as (N, C, H, W), once its rank and dtype are checked."""
    if x.dim() not in (3, 4):
        raise ValueError(f"{op}: input must be (N, C, H, W) or (C, H, W), got {tuple(x.shape)}")
    if x.dtype not in DTYPES:
        raise TypeError(f"{op}: dtype must be float32, float64, float16 or bfloat16, got {x.dtype}")
    if x.shape[-1] == 0 or x.shape[-2] == 0:
        raise ValueError(f"{op}: height and width must be at least 1, got {tuple(x.shape)}")
    return x if x.dim() == 4 else x.unsqueeze(0)


def pair(op: str, name: str, value: Pair, least: int) -> tuple[int, int]:
    if type(value) is int and least <= value <= 4096:
        return value, value
    items = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(items) not in (1, 2) or not all(hasattr(item, "__index__") for item in items):
        raise TypeError(f"{op}: {name} must be an int or (height, width), got {value!r}")
    height, width = int(items[0]), int(items[-1])
    if min(height, width) < least:
        raise ValueError(f"{op}: {name} must be at least {least}, got {value!r}")
    if height * width > LARGEST_WINDOW:
        raise ValueError(f"{op}: {name} must cover at most 2**24 elements, got {value!r}")
    return height, width


def window(op: str, kernel_size: Pair, stride: Pair | None, padding: Pair) -> tuple[int, ...]:
    """(kh, kw, sh, sw, ph, pw), checked."""
    kh, kw = pair(op, "kernel_size", kernel_size, 1)
    sh, sw = (kh, kw) if stride is None else pair(op, "stride", stride, 1)
    ph, pw = pair(op, "padding", padding, 0)
    if 2 * ph > kh or 2 * pw > kw:
        raise ValueError(
            f"{op}: padding must be at most half of kernel_size {kernel_size!r}, got {padding!r}"
        )
    return kh, kw, sh, sw, ph, pw


def pooling(
    op: str, size: Sequence[int], windows: Sequence[int], ceil_mode: bool, channels_last: int
) -> Geometry:
    height, width = size[-2], size[-1]
    kh, kw, sh, sw, ph, pw = windows
    rows = _count_windows(height, kh, sh, ph, ceil_mode)
    columns = _count_windows(width, kw, sw, pw, ceil_mode)
    if rows < 1 or columns < 1:
        raise ValueError(
            f"{op}: the output must be at least 1x1, but kernel_size {(kh, kw)} with padding "
            f"{(ph, pw)} does not fit an input of {(height, width)}"
        )
    return Geometry(channels_last, height, width, rows, columns, kh, kw, sh, sw, ph, pw)


def _count_windows(size: int, kernel: int, stride: int, pad: int, ceil_mode: bool) -> int:
    count = (size + 2 * pad - kernel + (stride - 1 if ceil_mode else 0)) // stride + 1
    return count - 1 if ceil_mode and (count - 1) * stride >= size + pad else count
