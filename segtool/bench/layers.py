"""Profiling any module, layer by layer."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from segtool.bench.costs import Ceilings, Cost, count_costs, measure_ceilings
from segtool.bench.profile import Profile, Row, Times
from segtool.bench.timing import Timing, take_turns
from segtool.devices import hardware
from segtool.errors import SegtoolError, first_line
from segtool.model.network import Network
from segtool.stopwatch import REMAINDER, Call, Clock, Recorder, tensors_in


def profile_layers(
    model: nn.Module,
    example: Tensor,
    *,
    vs_torch: bool = False,
    seconds: float = 3.0,
    clock: Clock | None = None,
) -> Profile:
    """Times forward and backward passes of a copy of `model`, in the mode that it is in."""
    clock = clock or Clock(example.device)
    subjects = [_Subject(copy.deepcopy(model), example, clock)]
    if vs_torch:
        if not isinstance(model, Network):
            raise SegtoolError("--vs torch needs a segtool model, which has a stock twin")
        twin = model.twin().to(memory_format=torch.channels_last)
        subjects.append(_Subject(twin, example, clock))
    ceilings = measure_ceilings(example.device, seconds / 10)
    contenders: dict[tuple[int, bool], Callable[[], Any]] = {}
    for i, subject in enumerate(subjects):
        contenders |= {(i, False): subject.run, (i, True): subject.run_with_hooks}
    samples = take_turns(contenders, seconds, fewest=3)
    ours, *stock = (
        subject.profile(samples[i, False], samples[i, True], ceilings)
        for i, subject in enumerate(subjects)
    )
    ours.torch = stock[0] if stock else None
    return ours


def recorded_profile(
    recorder: Recorder, total_ms: float, shape: tuple[int, ...], device: torch.device
) -> Profile:
    """The table of forward passes that were made for their own sake."""
    times, total = recorder.milliseconds(), Times(forward_ms=total_ms, backward_ms=0)
    rows = [_row(call, [times[label]]) for label, call in recorder.layers().items()]
    layers = _with_remainder(rows, total)
    return Profile(hardware=hardware(device), input_shape=shape, layers=layers, total=total)


class _Subject:
    def __init__(self, model: nn.Module, example: Tensor, clock: Clock) -> None:
        self._model, self._example, self._clock = model, example, clock
        self._seeds: list[Tensor] | None = None
        try:
            self.run()
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            shape = tuple(example.shape)
            raise SegtoolError(f"the model fails on {shape}: {first_line(error)}") from error
        self._census = Recorder(model, clock)
        self._costs = count_costs(model, self._census, self.run)

    @torch.enable_grad()
    def run(self) -> list[float]:
        self._model.zero_grad()
        x, clock = self._example.detach().clone(), self._clock  # A first layer may work in place.
        start = clock.now()
        result = self._model(x)
        middle = clock.now()
        outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
        if self._seeds is None:
            generator = torch.Generator(x.device).manual_seed(0)
            self._seeds = [torch.empty_like(out).normal_(generator=generator) for out in outputs]
        if outputs:
            torch.autograd.backward(outputs, self._seeds)
        end = clock.now()
        return [clock.milliseconds(start, middle), clock.milliseconds(middle, end)]

    def run_with_hooks(self) -> dict[str, list[float]]:
        with Recorder(self._model, self._clock) as recorder:
            self.run()
        return recorder.milliseconds()

    def profile(
        self, totals: list[list[float]], passes: list[dict[str, list[float]]], ceilings: Ceilings
    ) -> Profile:
        rows, counted = [], set[nn.Module]()
        for label, call in self._census.layers().items():
            row = _row(call, [times.get(label, [0.0, 0.0]) for times in passes])
            row.parameters *= call.module not in counted
            counted.add(call.module)
            rows.append(_with_cost(row, self._costs[label], ceilings))
        total = _times(totals)
        return Profile(
            hardware=hardware(self._example.device),
            input_shape=tuple(self._example.shape),
            ceilings=ceilings._asdict(),
            layers=_with_remainder(rows, total),
            total=total,
            totals_ms=[*map(sum, totals)],
        )


def _times(samples: list[list[float]]) -> Times:
    forward, backward = map(Timing.of, zip(*samples, strict=True))
    return Times(
        forward_ms=forward.ms,
        backward_ms=backward.ms,
        forward_spread_ms=forward.spread_ms,
        backward_spread_ms=backward.spread_ms,
    )


def _row(call: Call, samples: list[list[float]]) -> Row:
    spec = getattr(call.module, "spec", None) if call.is_leaf else None
    return Row(
        name=call.label,
        kind=getattr(spec, "summary", type(call.module).__name__),
        output_shape=call.shape,
        parameters=sum(p.numel() for p in call.module.parameters(recurse=call.is_leaf)),
        **_times(samples).model_dump(),
    )


def _with_cost(row: Row, cost: Cost, ceilings: Ceilings) -> Row:
    row.forward_flops, row.backward_flops = cost.flops
    row.forward_bytes, row.backward_bytes = cost.moved
    row.kept_bytes = cost.kept
    computing = row.flops / ceilings.gflops / 1e6
    moving = row.moved_bytes / ceilings.gigabytes_per_second / 1e6
    if row.ms > 0 and moving > 0:
        row.bound = "compute" if computing > moving else "memory"
        row.percent_of_limit = 100 * max(computing, moving) / row.ms
    return row


def _with_remainder(rows: list[Row], total: Times) -> list[Row]:
    forward = total.forward_ms - sum(row.forward_ms for row in rows)
    backward = total.backward_ms - sum(row.backward_ms for row in rows)
    rows = [*rows, Row(name=REMAINDER, forward_ms=forward, backward_ms=backward)]
    for row in rows:
        row.share = row.ms / total.ms if total.ms else 0.0
    return rows
