"""Launchers for the pooling kernels. Tensors arrive checked, dense and allocated."""

import torch
from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.geometry import DTYPES, Geometry

# An output this large would not stay in a core's cache, and is written twice as fast around it.
_STREAMED_BYTES = 1 << 23


def max_pool(g: Geometry, big: Tensor, small: Tensor, switches: Tensor) -> None:
    kernels().max_pool(_plan(g, big), big.data_ptr(), small.data_ptr(), switches.data_ptr())


def scatter(g: Geometry, small: Tensor, big: Tensor, switches: Tensor, last_wins: bool) -> None:
    plan = _plan(g, big)
    kernels().scatter(plan, small.data_ptr(), switches.data_ptr(), big.data_ptr(), last_wins)


def gather(g: Geometry, big: Tensor, small: Tensor, switches: Tensor, last_wins: bool) -> None:
    plan = _plan(g, big)
    kernels().gather(plan, big.data_ptr(), switches.data_ptr(), small.data_ptr(), last_wins)


def avg_pool(g: Geometry, big: Tensor, small: Tensor, count_padding: bool) -> None:
    kernels().avg_pool(_plan(g, big), big.data_ptr(), small.data_ptr(), count_padding)


def avg_pool_backward(g: Geometry, small: Tensor, big: Tensor, count_padding: bool) -> None:
    kernels().avg_pool_backward(_plan(g, big), small.data_ptr(), big.data_ptr(), count_padding)


def upsample(g: Geometry, small: Tensor, big: Tensor) -> None:
    kernels().upsample(_plan(g, big), small.data_ptr(), big.data_ptr())


def upsample_backward(g: Geometry, big: Tensor, small: Tensor) -> None:
    kernels().upsample_backward(_plan(g, big), big.data_ptr(), small.data_ptr())


def _plan(g: Geometry, big: Tensor) -> tuple[int, ...]:
    """`Pooling` in kernels.h."""
    batch, channels = big.shape[:2]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    line = (channels if g.channels_last else g.width) * big.element_size()
    streams = big.nbytes >= _STREAMED_BYTES and not (big.data_ptr() | line) % 64
    head = torch.get_num_threads(), DTYPES.index(big.dtype), int(not g.channels_last), int(streams)
    return *head, planes, g.height, g.width, inner, *g[3:]
