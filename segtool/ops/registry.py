"""Registering kernels with torch, and choosing the backend that runs them."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from segtool.errors import SegtoolError
from segtool.ops.geometry import DTYPES, LARGEST_WINDOW, Geometry

BACKENDS = {"cpu": "cpu", "cuda": "cuda"}

# Not `torch.library.custom_op`, whose first call spends seconds importing the compiler.
_library = torch.library.Library("segtool", "DEF")


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Make `torch.ops.segtool.NAME`. `fake` allocates what `run` returns, and computes nothing."""
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"segtool::{name}", fake, lib=_library)
    return getattr(torch.ops.segtool, name).default


def backend(device_type: str) -> ModuleType:
    return _load(BACKENDS.get(device_type, "reference"))


@cache
def _load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"segtool.ops.{name}")
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise SegtoolError(
            "segtool's CUDA kernels need Triton: run `pip install triton`, or use the CPU"
        ) from error


def checked(
    geometry: Sequence[int], x: Tensor, *, big: bool, switches: Tensor | None = None
) -> Geometry:
    """The last check before raw addresses, for anyone who calls `torch.ops.segtool` directly."""
    g = Geometry(*geometry)
    size = (g.height, g.width) if big else (g.out_height, g.out_width)
    fits = (
        x.dim() == 4
        and x.shape[2:] == size
        and x.dtype in DTYPES
        and min(g[1:9]) >= 1
        and 0 <= 2 * g.ph <= g.kh
        and 0 <= 2 * g.pw <= g.kw
        and max(g.kh * g.kw, g.sh * g.sw) <= LARGEST_WINDOW
    )
    if fits and switches is not None:
        fits = holds_switches(switches, g, x)
    if not fits:
        raise ValueError(f"segtool: {x.dtype} {tuple(x.shape)} or its switches do not fit {g}")
    return g


def holds_switches(packed: Tensor, g: Geometry, x: Tensor) -> bool:
    return (
        packed.shape == g.packed_shape(x.shape[0], x.shape[1])
        and packed.dtype == torch.uint8
        and packed.device == x.device
        and packed.is_contiguous()
    )


def define_pair(shrink_name: str, grow_name: str, *extras: str) -> tuple[Any, Any]:
    """Two linear ops, big to small and small to big, that are each other's gradient.

    Both take (x, geometry, *extras), with each extra declared as in a schema; a tensor among them
    is packed switches and comes first. Backends implement NAME(geometry, x, out, *extras).
    """
    switched = bool(extras) and extras[0].startswith("Tensor")

    def one(name: str, shrinks: bool) -> Any:
        def fake(x: Tensor, geometry: Sequence[int], *_: Any) -> Tensor:
            g = Geometry(*geometry)
            return g.new_small(x) if shrinks else g.new_big(x)

        def run(x: Tensor, geometry: Sequence[int], *rest: Any) -> Tensor:
            g = checked(geometry, x, big=shrinks, switches=rest[0] if switched else None)
            out = fake(x, g)
            if out.numel():
                getattr(backend(x.device.type), name)(g, g.dense(x), out, *rest)
            return out

        arguments = ", ".join(["Tensor x", "SymInt[] geometry", *extras])
        return define(f"{name}({arguments}) -> Tensor", run, fake)

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[2 : 2 + switched])
        ctx.geometry, ctx.options = inputs[1], inputs[2 + switched :]

    def through(adjoint: Any) -> Callable[..., Any]:
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
            result = adjoint(grad, ctx.geometry, *ctx.saved_tensors, *ctx.options)
            return result, None, *[None] * len(extras)

        return backward

    shrink, grow = one(shrink_name, True), one(grow_name, False)
    torch.library.register_autograd(shrink, through(grow), setup_context=remember)
    torch.library.register_autograd(grow, through(shrink), setup_context=remember)
    return shrink, grow
