"""Max pooling."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from segtool.ops.geometry import Geometry, Pair, batched, is_channels_last, pooling, window
from segtool.ops.max_unpool import scatter
from segtool.ops.registry import backend, checked, define_differentiable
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
        backend(x.device.type).max_pool(g, g.dense(x), values, packed)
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
