"""Checking a kernel against the reference, on a tiny tensor, before it is first trusted.

It has the real one's dtype, window and innermost length, and so the same compiled code, unless the
real one needs 64-bit offsets.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from segtool.errors import SegtoolError
from segtool.ops import reference
from segtool.ops.arguments import Finish
from segtool.ops.geometry import Geometry, halving, new_image
from segtool.ops.pauses import pause

Launcher = Callable[..., None]

CHECKED_DEVICES = {"cuda"}  # The tests compare the interpreter with the reference themselves.
_WINDOWS = 3  # Down, and across where channels are innermost.


def pooling(launcher: Launcher, *, shrinks: bool) -> Launcher:
    """For one that takes (geometry, source, result, [switches], [flag])."""

    @lru_cache(1024)
    def meet(g: Geometry, channels: int, *rest: Any) -> None:
        check(_shortened(g), channels if g.channels_last else 2, *rest)

    @lru_cache(1024)
    def check(g: Geometry, channels: int, dtype: Any, device: Any, *flags: Any) -> None:
        big = _values(g.height, g.width, channels, g.channels_last).to(dtype)
        small, switches = g.new_small(big), g.new_switches(big)
        reference.max_pool(g, big, small, switches)
        given = [big, small.zero_()] if shrinks else [small, big.zero_()]
        if launcher.__name__ == "max_pool":
            switches.zero_()
        _compare(launcher, device, g, *given, *(switches if f is Tensor else f for f in flags))

    @wraps(launcher)
    def launch(g: Geometry, x: Tensor, out: Tensor, *rest: Any) -> None:
        meet(g, x.shape[1], x.dtype, x.device, *[r if type(r) is bool else Tensor for r in rest])
        launcher(g, x, out, *rest)

    return launch


def batch_norm(launcher: Launcher) -> Launcher:
    """For one that takes an image, and then tensors and flags."""

    @lru_cache(1024)
    def check(
        channels: int, dtype: Any, device: Any, pools: bool, relu: bool, scales: bool
    ) -> None:
        g, x = halving(3, 5), _values(3, 5, channels, 1).to(dtype)
        stats = _values(1, 4, channels, 1)[0, :, 0].T.contiguous()
        out, switches = (g.new_small(x), g.new_switches(x)) if pools else (x.clone(), None)
        if switches is not None:
            reference.max_pool(g, x.flip(3), out, switches)
        sums = stats.new_zeros(2, channels)
        scale, shift = stats[:2] if scales else (None, None)
        given: dict[str, tuple[Any, ...]] = {
            "channel_moments": (*sums,),
            "scale_and_finish": (Finish(out, None, scale, shift, relu, switches),),
            "batch_norm_backward": (stats, out, switches, relu, torch.zeros_like(x), sums),
        }
        _compare(launcher, device, x, *given[launcher.__name__])

    @wraps(launcher)
    def launch(x: Tensor, *rest: Any) -> None:
        if isinstance(finish := rest[0], Finish):
            form = finish.switches is not None, finish.relu, finish.scale is not None
        else:
            form = (rest[2] is not None, rest[3], True) if len(rest) > 2 else (False,) * 3
        check(x.shape[1], x.dtype, x.device, *form)
        launcher(x, *rest)

    return launch


def _shortened(g: Geometry) -> Geometry:
    """Less whole strides, so that its last window meets the edge in the same way."""
    rows, columns = max(g.out_height - _WINDOWS, 0), max(g.out_width - _WINDOWS, 0)
    columns *= g.channels_last
    return g._replace(
        height=g.height - rows * g.sh,
        width=g.width - columns * g.sw,
        out_height=g.out_height - rows,
        out_width=g.out_width - columns,
    )


def _values(height: int, width: int, channels: int, channels_last: int) -> Tensor:
    """Eighths, whose sums and products are exact, and which often tie."""
    x = new_image(torch.empty(2, device="cpu"), channels, height, width, channels_last).float()
    return x.random_(-8, 9, generator=torch.Generator().manual_seed(0)) / 8


def _compare(launcher: Launcher, device: torch.device, *given: Any) -> None:
    if device.type not in CHECKED_DEVICES:
        return
    name = launcher.__name__
    with pause():
        ours = tree_map_only(Tensor, lambda t: t.to(device, copy=True), given)
        launcher(*ours)
        getattr(reference, name)(*given)
        pairs = zip(tree_leaves(ours), tree_leaves(given), strict=True)
        if not all(_agree(a.cpu(), b) for a, b in pairs if isinstance(a, Tensor)):
            raise SegtoolError(
                f"segtool's {name} kernel gives a wrong result on {device}, so it was not used: "
                "use --device cpu, and report this with the output of `segtool info`"
            )


def _agree(ours: Tensor, right: Tensor) -> bool:
    if not right.is_floating_point():
        return torch.equal(ours, right)
    allowed = max(2 * torch.finfo(right.dtype).eps, 1e-5) * float(right.abs().max())
    return bool((ours.double() - right.double()).abs().max() <= allowed)
