"""Registering kernels with torch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from segtool.ops.geometry import DTYPES, LARGEST_WINDOW, Geometry
from segtool.ops.records import backend_of

# Not `torch.library.custom_op`, whose first call spends seconds importing the compiler.
_library = torch.library.Library("segtool", "DEF")


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """An op with no gradient of its own. Plain eager calls go around the dispatcher."""
    op = _register(schema, run, fake)

    def call(x: Tensor, *rest: Any) -> Any:
        return (op if torch.compiler.is_compiling() or _is_traced(x) else run)(x, *rest)

    return call


def _register(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Make `torch.ops.segtool.NAME`. `fake` allocates what `run` returns, and computes nothing."""
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"segtool::{name}", fake, lib=_library)
    return getattr(torch.ops.segtool, name).default


def define_differentiable(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    remember: Callable[[Any, tuple[Any, ...], Any], None],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Like `define`, with a gradient. The first argument is the only one that has one.

    Plain eager calls go around the dispatcher. Its Python layers, run from caches that a large
    tensor has just flushed, add a third to the time of a 16 MB pooling.
    """
    name, op = schema.partition("(")[0], _register(schema, run, fake)
    torch.library.register_autograd(op, backward, setup_context=remember, lib=_library)

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = run(*arguments)
        remember(ctx, arguments, output)
        ctx.set_materialize_grads(False)  # Or backward would be handed zeros for the switches.
        return output

    def backward_if_needed(ctx: Any, grad: Tensor | None, *_: Any) -> Any:
        return (None,) * len(ctx.needs_input_grad) if grad is None else backward(ctx, grad)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward_if_needed)}
    function: Any = type(name, (torch.autograd.Function,), methods)

    def call(x: Tensor, *rest: Any) -> Any:
        refuse_tangents(name, x)
        if torch.compiler.is_compiling() or _is_traced(x):
            return op(x, *rest)
        return (
            function.apply(x, *rest)
            if x.requires_grad and torch.is_grad_enabled()
            else run(x, *rest)
        )

    return call


def refuse_tangents(op: str, *tensors: Tensor | None) -> None:
    """A kernel would drop a forward-mode derivative, which would then count as zero."""
    if forward_ad._current_level >= 0 and (
        torch._C._are_functorch_transforms_active()
        or any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors)
    ):
        raise NotImplementedError(
            f"{op}: segtool's ops have no forward-mode derivative; use reverse mode, or torch's ops"
        )


def is_transformed() -> bool:
    """Whether the caller is being compiled, exported, traced or differentiated forwards."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def _is_traced(x: Tensor) -> bool:
    return (
        type(x) is not Tensor
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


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

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[2 : 2 + switched])
        ctx.geometry, ctx.options = inputs[1], inputs[2 + switched :]

    def one(name: str, shrinks: bool) -> Callable[..., Any]:
        def fake(x: Tensor, geometry: Sequence[int], *_: Any) -> Tensor:
            g = Geometry._make(geometry)
            return g.new_small(x) if shrinks else g.new_big(x)

        def run(x: Tensor, geometry: Sequence[int], *rest: Any) -> Tensor:
            if switched:  # A hook on saved tensors may hand them back with any strides.
                rest = rest[0].contiguous(), *rest[1:]
            g = checked(geometry, x, big=shrinks, switches=rest[0] if switched else None)
            out = g.new_small(x) if shrinks else g.new_big(x)
            if out.numel():
                getattr(backend_of(x), name)(g, g.dense(x), out, *rest)
            return out

        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
            adjoint = grow if shrinks else shrink
            result = adjoint(grad, ctx.geometry, *ctx.saved_tensors, *ctx.options)
            return result, None, *[None] * len(extras)

        arguments = ", ".join(["Tensor x", "SymInt[] geometry", *extras])
        schema = f"{name}({arguments}) -> Tensor"
        return define_differentiable(schema, run, fake, remember, backward)

    shrink, grow = one(shrink_name, True), one(grow_name, False)
    return shrink, grow
