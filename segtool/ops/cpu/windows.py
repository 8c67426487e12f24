"""What a pooling kernel is told of its windows. Tensors arrive checked, dense and allocated."""

from typing import NamedTuple

from torch import Tensor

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


def sliding(g: Geometry, big: Tensor) -> _Pooling:
    batch, channels = big.shape[:2]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    line = (channels if g.channels_last else g.width) * big.element_size()
    streams = big.nbytes >= _STREAMED_BYTES and not (big.data_ptr() | line) % 64
    kind = DTYPES.index(big.dtype), int(not g.channels_last), int(streams)
    return _Pooling(*kind, planes, inner, *g[1:])
