"""Each op beside torch's, and beside the time that moving its bytes must take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool import ops
from segtool.bench.subject import Shape
from segtool.bench.timing import race
from segtool.devices import memory_of, require_memory
from segtool.errors import SegtoolError
from segtool.ops.records import BACKENDS, OPS, Sample

# The headline size, then SegNet's first and third pools on a CamVid frame.
_SHAPES: dict[str, list[Shape]] = {
    "cpu": [(8, 32, 128, 128), (1, 64, 360, 480), (2, 256, 90, 120)],
    "gpu": [(16, 64, 512, 512), (12, 64, 360, 480), (12, 256, 90, 120)],
}
_BYTES_PER_ELEMENT = 48
LAYOUTS = {"NCHW": torch.contiguous_format, "channels_last": torch.channels_last}


@dataclass(frozen=True)
class OpResult:
    op: str
    direction: str
    shape: Shape
    dtype: str
    layout: str
    ms: float
    spread_ms: float
    torch_ms: float
    compiled_ms: float | None
    floor_ms: float
    speedup: float
    percent_of_floor: float
    switch_bytes: int
    torch_index_bytes: int


def usual_shapes(device: torch.device) -> list[Shape]:
    """With smaller batches where memory is short."""
    room = memory_of(device) * 3 // 4 // _BYTES_PER_ELEMENT
    shapes = _SHAPES["cpu" if device.type == "cpu" else "gpu"]
    return [(max(min(n, room // (c * h * w)), 1), c, h, w) for n, c, h, w in shapes]


def bench_ops(
    shape: Shape, dtype: torch.dtype, device: torch.device, seconds: float, compiled: bool
) -> Iterator[OpResult]:
    """`compiled` adds torch.compile to the pool and unpool round trip."""
    require_memory(device, _BYTES_PER_ELEMENT * torch.Size(shape).numel(), f"a tensor of {shape}")
    if min(shape[2:]) < 2:
        raise SegtoolError("pooling 2x2 windows needs a size of at least 2x2")
    for layout, memory_format in LAYOUTS.items():
        big = torch.randn(shape, dtype=dtype, device=device).contiguous(memory_format=memory_format)
        measure = partial(_measure, big, torch.empty_like(big), layout, seconds)
        for case in (case for op in OPS.values() if op.pools for case in op.samples(big)):
            yield from measure(case)
        yield from measure(_round_trip(big), together=True, compiled=compiled)


def _round_trip(big: Tensor) -> Sample:
    def stock(x: Tensor) -> Tensor:
        values, indices = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(values, indices, [2, 2], output_size=x.shape[2:])

    def ours(x: Tensor) -> Tensor:
        return ops.max_unpool2d(*ops.max_pool2d(x, 2))

    pool, *_ = OPS["max_pool"].samples(big)
    return pool._replace(name="pool + unpool", ours=ours, stock=stock)


def _measure(
    big: Tensor,
    copy: Tensor,
    layout: str,
    seconds: float,
    case: Sample,
    together: bool = False,
    compiled: bool = False,
) -> Iterator[OpResult]:
    x = case.x.detach().requires_grad_()
    functions: dict[str, Any] = {"ours": case.ours, "torch": case.stock}
    if compiled:
        torch.compiler.reset()
        functions["compiled"] = torch.compile(case.stock, dynamic=False)
    outputs = {"ours": case.ours(x)}
    seed = torch.randn_like(outputs["ours"])
    _check(case, x, outputs["ours"], seed)
    outputs["torch"] = case.stock(x)

    def backward(out: Tensor) -> object:
        return torch.autograd.grad(out, x, seed, retain_graph=not together)

    directions: dict[str, Callable[[str], object]] = {
        "forward": lambda name: functions[name](x),
        "backward": lambda name: backward(outputs[name]),
    }
    moved = x.nbytes + seed.nbytes + case.switch_bytes
    if together:
        directions = {"both": lambda name: backward(functions[name](x))}
        moved = 4 * (x.nbytes + x.nbytes // 4 + case.switch_bytes)
    for direction, run in directions.items():
        contenders: dict[str, Callable[[], object]] = {n: partial(run, n) for n in functions}
        times = race(contenders | {"copy": lambda: copy.copy_(big)}, big.device, seconds)
        ours, floor = times["ours"], times["copy"].ms * moved / (2 * big.nbytes)
        yield OpResult(
            op=case.name,
            direction=direction,
            shape=(big.shape[0], big.shape[1], big.shape[2], big.shape[3]),
            dtype=str(big.dtype).removeprefix("torch."),
            layout=layout,
            ms=ours.ms,
            spread_ms=ours.spread_ms,
            torch_ms=times["torch"].ms,
            compiled_ms=times["compiled"].ms if compiled else None,
            floor_ms=floor,
            speedup=times["torch"].ms / ours.ms,
            percent_of_floor=100 * floor / ours.ms,
            switch_bytes=case.switch_bytes,
            torch_index_bytes=case.index_bytes,
        )


def _check(case: Sample, x: Tensor, out: Tensor, seed: Tensor) -> None:
    """The reference is the judge. Torch gives an overwritten value a gradient too, and on CUDA its
    gradient of a padded channels_last average is wrong."""
    grad = torch.autograd.grad(out, x, seed, retain_graph=True)[0]
    with patch.dict(BACKENDS, {x.device.type: "reference"}):
        right = case.ours(x)
        right_grad = torch.autograd.grad(right, x, seed)[0]
    for what, ours, wanted in ("result", out, right.detach()), ("gradient", grad, right_grad):
        if not (ours - wanted).abs().max() <= 2 * torch.finfo(x.dtype).eps * wanted.abs().max():
            raise SegtoolError(f"{case.name}: the {what} is wrong, so it was not timed")
