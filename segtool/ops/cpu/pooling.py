"""Launchers for the pooling kernels. Tensors arrive checked, dense and allocated."""

from typing import NamedTuple

from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.geometry import DTYPES, Geometry

# An output this large would not stay in a core's cache, and is written twice as fast around it.
_STREAMED_BYTES = 1 << 23


class _Pooling(NamedTuple):
    """`Pooling` in kernels.h."""

    dtype: int
    planar: int
    streams: int
    planes: int
    channels: int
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


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    kernels().max_pool(_plan(g, big), big, small, switches)


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    kernels().scatter(_plan(g, big), small, switches, big, last_wins)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    kernels().gather(_plan(g, big), big, switches, small, last_wins)


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    kernels().avg_pool(_plan(g, big), big, small, count_padding)


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    kernels().avg_pool_backward(_plan(g, big), small, big, count_padding)


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    kernels().upsample(_plan(g, big), small, big)


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    kernels().upsample_backward(_plan(g, big), big, small)


def _plan(g: Geometry, big: Tensor) -> _Pooling:
    batch, channels = big.shape[:2]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    line = (channels if g.channels_last else g.width) * big.element_size()
    streams = big.nbytes >= _STREAMED_BYTES and not (big.data_ptr() | line) % 64
    kind = DTYPES.index(big.dtype), int(not g.channels_last), int(streams)
    return _Pooling(*kind, planes, inner, *g[1:])
