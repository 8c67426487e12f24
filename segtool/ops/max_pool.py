"""Max pooling."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.geometry import Geometry, Pair, batched, is_channels_last, pooling, window
from segtool.ops.max_unpool import max_unpool2d, scatter
from segtool.ops.records import OPS, WINDOWS, Op, Sample, backend_of
from segtool.ops.registry import checked, define_differentiable
from segtool.ops.switches import Switches


def max_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
) -> tuple[Tensor, Switches]:
    """Each window's maximum, and the switches that say where it was."""
    batch = batched("max_pool2d", x)
    windows = window("max_pool2d", kernel_size, stride, padding)
    g = pooling("max_pool2d", x.shape, windows, ceil_mode, is_channels_last(x))
    values, packed = _max_pool(batch, list(g))
    if x.dim() == 3:
        values = values.squeeze(0)
    return values, Switches(packed, g, tuple(values.shape))


def _allocate(x: Tensor, geometry: Sequence[int]) -> tuple[Tensor, Tensor]:
    g = Geometry(*geometry)
    return g.new_small(x), g.new_switches(x)


def _run(x: Tensor, geometry: Sequence[int]) -> tuple[Tensor, Tensor]:
    g = checked(geometry, x, big=True)
    values, packed = _allocate(x, g)
    if values.numel():
        backend_of(x).max_pool(g, g.dense(x), values, packed)
    return values, packed


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.geometry = inputs[1]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor, None]:
    return scatter(grad, ctx.geometry, *ctx.saved_tensors, False), None


_max_pool = define_differentiable(
    "max_pool(Tensor x, SymInt[] geometry) -> (Tensor, Tensor)",
    _run,
    _allocate,
    _remember,
    _backward,
)


def _pool_samples(x: Tensor) -> Iterator[Sample]:
    return (_samples(x, *each)[0] for each in WINDOWS.items())


def _unpool_samples(x: Tensor) -> Iterator[Sample]:
    return (_samples(x, *each)[1] for each in WINDOWS.items())


def _samples(x: Tensor, label: str, window: tuple[int, int, int]) -> tuple[Sample, Sample]:
    stock = partial(F.max_pool2d, return_indices=True)
    (values, switches), indices = max_pool2d(x, *window), stock(x, *window)[1]
    pools = lambda x: max_pool2d(x, *window)[0], lambda x: stock(x, *window)[0]
    undo = partial(torch.ops.aten.max_unpool2d, indices=indices, output_size=x.shape[2:])
    unpools, sizes = (lambda x: max_unpool2d(x, switches), undo), (switches.nbytes, indices.nbytes)
    pool = Sample(f"max pool {label}", x, *pools, *sizes)
    return pool, Sample(f"unpool {label}", values, *unpools, *sizes)


OPS["max_pool"] = Op(("max_pool",), _pool_samples, pools=True)
OPS["max_unpool"] = Op(("gather", "scatter"), _unpool_samples, pools=True)
