"""Launchers for the pooling kernels. Tensors arrive checked, dense and allocated."""

import torch
from torch import Tensor

from segtool.ops.cpu.native import kernels
from segtool.ops.geometry import DTYPES, Geometry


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


def _plan(g: Geometry, x: Tensor) -> tuple[int, ...]:
    """`Pooling` in kernels.h."""
    batch, channels = x.shape[:2]
    planes, inner = (batch, channels) if g.channels_last else (batch * channels, 1)
    head = torch.get_num_threads(), DTYPES.index(x.dtype), int(not g.channels_last)
    return *head, planes, g.height, g.width, inner, *g[3:]
