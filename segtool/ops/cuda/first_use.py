"""Checking a kernel against the reference, on a tiny tensor, before it is first trusted.

It has the real one's dtype, window and innermost length, and so the same compiled code, unless the
real one needs 64-bit offsets.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from segtool.errors import SegtoolError
from segtool.ops.arguments import Conv, Finish
from segtool.ops.derived import fixed_weights
from segtool.ops.geometry import Geometry, as_channels_last, layout
from segtool.ops.pauses import pause
from segtool.ops.reference.max_pool import max_pool

Launcher = Callable[..., None]

CHECKED_DEVICES = {"cuda"}  # The tests compare the interpreter with the reference themselves.
_WINDOWS = 3  # Down, and across where channels are innermost.
_SIZE = 6, 10
_passed: set[tuple[Any, ...]] = set()


def checked(launcher: Launcher, reference: Launcher, pools: bool) -> Launcher:
    return (_pooling if pools else _imaging)(launcher, reference)


def _pooling(launcher: Launcher, reference: Launcher) -> Launcher:
    """For one that takes (geometry, source, result, [switches], [flag])."""
    shrinks = [*inspect.signature(launcher).parameters][1] == "big"

    @lru_cache(1024)
    def meet(g: Geometry, channels: int, *rest: Any) -> None:
        check(_shortened(g), channels if g.channels_last else 2, *rest)

    @lru_cache(1024)
    def check(g: Geometry, channels: int, dtype: Any, device: Any, *flags: Any) -> None:
        big = _values(g.height, g.width, channels, g.channels_last).to(dtype)
        small, switches = g.new_small(big), g.new_switches(big)
        max_pool(g, big, small, switches)
        given = [big, small.zero_()] if shrinks else [small, big.zero_()]
        if launcher.__name__ == "max_pool":
            switches.zero_()
        _compare(
            launcher, reference, device, g, *given, *(switches if f is Tensor else f for f in flags)
        )

    @wraps(launcher)
    def launch(g: Geometry, x: Tensor, out: Tensor, *rest: Any) -> None:
        meet(g, x.shape[1], x.dtype, x.device, *[r if type(r) is bool else Tensor for r in rest])
        launcher(g, x, out, *rest)

    return launch


def _imaging(launcher: Launcher, reference: Launcher) -> Launcher:
    """For any other. Its images are channels_last, and its parameters' names say what they hold."""
    names = [*inspect.signature(launcher).parameters]

    @wraps(launcher)
    def launch(*arguments: Any) -> None:
        if (form := (launcher, *map(_form, names, arguments))) not in _passed:
            given = dict(zip(names, arguments, strict=False))
            device = next(t.device for t in arguments if isinstance(t, Tensor))
            if device.type in CHECKED_DEVICES:
                with pause():
                    _compare(launcher, reference, device, *(_tiny(name, given) for name in given))
            _passed.add(form)
        launcher(*arguments)

    return launch


def _form(name: str, value: Any) -> Any:
    """All of an argument that the compiled code depends on."""
    if isinstance(value, Tensor):
        holds_bits = not value.is_floating_point()
        return value.dtype, value.get_device(), holds_bits or value.shape[value.dim() // 4]
    if isinstance(value, Finish):
        return tuple(map(_form, value._fields, value))
    return value[3:] if isinstance(value, Conv) else None if name == "level" else value


def _tiny(name: str, given: dict[str, Any]) -> Any:
    """An argument like that one, for a picture of `_SIZE`."""
    value, by = given[name], given.get("by", 2)
    if isinstance(value, Conv):
        return value._replace(batch=2, height=_SIZE[0], width=_SIZE[1])
    if isinstance(value, Finish):
        fields = value._asdict() | {"values": value.out}
        pooled = {"out": "values"} if value.switches is not None else {}
        return Finish._make(_tiny(pooled.get(field, field), fields) for field in value._fields)
    if not isinstance(value, Tensor):
        return 1.0 if name == "level" else value
    if not value.is_floating_point():
        size = _SIZE if name == "gates" else (_SIZE[0] // 2, _SIZE[1] // 2)
        return value.new_empty(2, *size, value.shape[3], device="cpu").random_(generator=_seeded())
    if value.dim() == 1 or name.endswith("weight"):
        return _eighths(value.shape).to(value.dtype)
    size = _SIZE
    if name in ("values", "grad_values", "small"):
        size = -(-size[0] // by), -(-size[1] // by)
    elif "window" in given and name != "out":
        size = size[0] + given["window"][0] - 1, size[1] + given["window"][1] - 1
    x = _values(*size, value.shape[1], 1).to(value.dtype)
    x = x.abs() if "window" in given else x  # SSIM is of brightnesses.
    return as_channels_last(x.roll(1, 3)) if name in ("y", "grad", "gate") else x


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
    x = _eighths((2, channels, height, width))
    return x.contiguous(memory_format=layout(channels_last))


def _eighths(shape: Sequence[int]) -> Tensor:
    """Their sums and products are exact, and they often tie."""
    return torch.randint(-8, 9, shape, generator=_seeded(), dtype=torch.float32, device="cpu") / 8


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _compare(launcher: Launcher, reference: Launcher, device: torch.device, *given: Any) -> None:
    if device.type not in CHECKED_DEVICES:
        return
    name = launcher.__name__
    with pause(), fixed_weights(None), torch.autocast("cpu", enabled=False):
        ours = tree_map_only(Tensor, lambda t: t.to(device, copy=True), given)
        launcher(*ours)
        reference(*given)
        pairs = zip(tree_leaves(ours), tree_leaves(given), strict=True)
        if not all(_agree(a.cpu(), b) for a, b in pairs if isinstance(a, Tensor)):
            raise SegtoolError(
                f"segtool's {name} kernel gives a wrong result on {device}, so it was not used: "
                "use --device cpu, and report this with the output of `segtool info`"
            )


def _agree(ours: Tensor, right: Tensor) -> bool:
    if not (right.is_floating_point() and right.numel()):
        return torch.equal(ours, right)
    allowed = max(2 * torch.finfo(right.dtype).eps, 1e-5) * float(right.abs().max())
    return bool((ours.double() - right.double()).abs().max() <= allowed)
