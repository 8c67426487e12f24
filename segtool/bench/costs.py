"""Counting what each layer computes, moves and keeps, and the machine's limits for those."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from segtool.bench.timing import race
from segtool.ops.conv_costs import backward_multiplies, forward_multiplies
from segtool.stopwatch import Call, Recorder, tensors_in

_FUSED: dict[str, Callable[..., int]] = {
    "segtool::_conv": forward_multiplies,
    "segtool::_conv_backward": backward_multiplies,
    "segtool::_gates": lambda out: 0,
}


class Ceilings(NamedTuple):
    gflops: float
    gigabytes_per_second: float


@dataclass
class Cost:
    """Lists are [forward, backward]."""

    flops: list[int] = field(default_factory=lambda: [0, 0])
    moved: list[int] = field(default_factory=lambda: [0, 0])
    kept: int = 0


def measure_ceilings(device: torch.device, seconds: float) -> Ceilings:
    """The better of a matmul and a convolution, and a copy larger than a core's cache."""
    scale = 1 if device.type == "cpu" else 4
    matrix = torch.randn(768 * scale, 768 * scale, device=device)
    x = torch.randn(4 * scale**3, 128, 32, 32, device=device).to(memory_format=torch.channels_last)
    weight = torch.randn(128, 128, 3, 3, device=device).to(memory_format=torch.channels_last)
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
    multiplies = max(len(matrix) ** 3 / times["matrix"].ms, x.numel() * 128 * 9 / times["conv"].ms)
    return Ceilings(2 * multiplies / 1e6, 2 * source.nbytes / times["copy"].ms / 1e6)


@contextmanager
def saved_for_backward(model: nn.Module, note: Callable[[int], None]) -> Iterator[None]:
    """Calls `note` with the size of each storage that autograd holds on to, weights aside."""
    seen = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values()}

    alive: list[Tensor] = []  # As autograd would keep them, so that no address is used twice.

    def pack(tensor: Tensor) -> Tensor:
        alive.append(tensor)
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in seen:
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
    """An op moves its inputs and outputs once. It does a FLOP per element, unless a product."""

    def __init__(self, recorder: Recorder, costs: dict[Call, Cost]) -> None:
        from torch.utils.flop_counter import flop_registry  # Slow to import.

        super().__init__()
        self._recorder, self._costs, self._formulas = recorder, costs, flop_registry

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._recorder.running is None or func.is_view or "empty" in func.name():
            return result
        call, direction = self._recorder.running
        outputs = tensors_in(result)
        if func.name() in _FUSED:
            flops = 2 * _FUSED[func.name()](*args)
        elif func.overloadpacket in self._formulas:
            flops = self._formulas[func.overloadpacket](*args, **(kwargs or {}), out_val=result)
        else:
            flops = max((t.numel() for t in tensors_in(args) + outputs), default=0)
        cost = self._costs[call]
        cost.flops[direction] += flops
        cost.moved[direction] += sum(t.nbytes for t in tensors_in(args) + outputs)
        return result
