"""Counting what each layer computes, moves and keeps, and the machine's limits for those."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from segtool.bench.flops import flops_of, reads_by_index
from segtool.bench.timing import race
from segtool.stopwatch import Call, Recorder, tensors_in

_FREE = re.compile("empty|_unsafe_view|unsafe_split|^profiler::|^prim::")


class Ceilings(NamedTuple):
    gflops: float
    gigabytes_per_second: float


@dataclass
class Cost:
    """Lists are [forward, backward]."""

    flops: list[int | None] = field(default_factory=lambda: [0, 0])
    moved: list[int] = field(default_factory=lambda: [0, 0])
    kept: int = 0
    uncounted: set[str] = field(default_factory=set)


def measure_ceilings(device: torch.device, seconds: float) -> Ceilings:
    """The better of a matmul and a convolution, and a copy larger than a core's cache."""
    scale = 1 if device.type == "cpu" else 4
    casts = torch.is_autocast_enabled(device.type)
    random = partial(
        torch.randn, device=device, dtype=torch.get_autocast_dtype(device.type) if casts else None
    )
    matrix = random(768 * scale, 768 * scale)
    x = random(4 * scale**3, 128, 32, 32).to(memory_format=torch.channels_last)
    weight = random(128, 128, 3, 3).to(memory_format=torch.channels_last)
    source = torch.ones((1 << 22) * scale**2, device=device)
    copy = torch.empty_like(source)
    times = race(
        {
            "matrix": lambda: matrix @ matrix,
            "conv": lambda: F.conv2d(x, weight, padding=1),
            "copy": lambda: copy.copy_(source),
        },
        device,
        seconds,
    )
    ms = {name: timing.best_ms for name, timing in times.items()}  # No stall may lower a limit.
    multiplies = max(len(matrix) ** 3 / ms["matrix"], x.numel() * 128 * 9 / ms["conv"])
    return Ceilings(2 * multiplies / 1e6, 2 * source.nbytes / ms["copy"] / 1e6)


@contextmanager
def saved_for_backward(model: nn.Module, note: Callable[[int], None]) -> Iterator[None]:
    """Calls `note` with the size of each storage that autograd holds on to, weights aside."""
    weights = *model.parameters(), *model.buffers()
    seen = {t.untyped_storage().data_ptr() for t in weights if t.layout == torch.strided}

    alive: list[Tensor] = []  # As autograd would keep them, so that no address is used twice.

    def pack(tensor: Tensor) -> Tensor:
        alive.append(tensor)
        storage = tensor.untyped_storage() if tensor.layout == torch.strided else None
        if storage is not None and storage.data_ptr() not in seen:
            seen.add(storage.data_ptr())
            note(storage.nbytes())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        yield
    alive.clear()


def count_costs(model: nn.Module, recorder: Recorder, run: Callable[[], object]) -> dict[str, Cost]:
    """`run` makes one forward and backward pass."""
    costs: dict[Call, Cost] = defaultdict(Cost)

    def keep(size: int) -> None:
        if recorder.running:
            costs[recorder.running[0]].kept += size

    with recorder, saved_for_backward(model, keep), _Counter(recorder, costs):
        run()
    return {label: costs[call] for label, call in recorder.layers().items()}


class _Counter(TorchDispatchMode):
    """An op moves its inputs and outputs once."""

    def __init__(self, recorder: Recorder, costs: dict[Call, Cost]) -> None:
        super().__init__()
        self._recorder, self._costs = recorder, costs

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise Dynamo would leave an accelerated model to its stock layers."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        outputs, name = tensors_in(result), func.name().partition(".")[0]
        free = func.is_view or torch.Tag.inplace_view in func.tags or _FREE.search(name)
        if self._recorder.running is None or free:
            return result
        call, direction = self._recorder.running
        call.has_ops = True  # With no gradient, there is no other sign of that.
        cost, flops = self._costs[call], flops_of(func, args, result)
        if flops is None:
            cost.uncounted.add(name)
        so_far = cost.flops[direction]
        cost.flops[direction] = None if flops is None or so_far is None else so_far + flops
        inputs = outputs if reads_by_index(func) else tensors_in(args)
        cost.moved[direction] += sum(map(_bytes, inputs + outputs))
        return result


def _bytes(tensor: Tensor) -> int:
    return (tensor._values() if tensor.is_sparse else tensor).numel() * tensor.element_size()
