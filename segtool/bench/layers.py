"""Profiling any module, layer by layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_map_only

from segtool.acceleration.accelerated import accelerate, captured_modules, original, report
from segtool.bench.costs import Ceilings, Cost, count_costs, measure_ceilings
from segtool.bench.findings import findings
from segtool.bench.foreign import copy_of
from segtool.bench.layer_table import PrintableProfile
from segtool.bench.profile import Profile, Row, Times
from segtool.bench.steadiness import undisturbed, until_steady
from segtool.bench.timing import Timing
from segtool.config.steps import Block
from segtool.devices import hardware, synchronize
from segtool.errors import SegtoolError, first_line
from segtool.model.network import Network
from segtool.ops.derived import Store, fixed_weights
from segtool.ops.geometry import as_channels_last
from segtool.stopwatch import LAUNCHES, REMAINDER, Call, Clock, Recorder, tensors_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@torch.inference_mode(False)
def profile_layers(
    model: nn.Module,
    example: Tensor | tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    vs_torch: bool = False,
    backward: bool = True,
    seconds: float = 3.0,
    clock: Clock | None = None,
) -> Profile:
    """Times passes of a copy of `model`, in the mode that it is in. A tuple is several arguments.

    With `vs_torch`, a stock model is accelerated, and timed in turn with itself as it was.
    """
    given = (example if isinstance(example, tuple) else (example,)), kwargs or {}
    if not (inputs := tensors_in(given)):
        raise SegtoolError("the example holds no tensor")
    device = inputs[0].device
    clock = clock or Clock(device)
    ours = copy_of(model)
    if vs_torch and not isinstance(model, Network):
        ours = accelerate(ours, quiet=True)
    subjects = [_Subject(ours, given, backward, clock)]
    is_accelerated = original(ours) is not ours or (vs_torch and not isinstance(model, Network))
    said = report(ours) if is_accelerated else None
    if vs_torch:
        subjects.append(_stock_subject(model, given, backward, clock))
    contenders: dict[tuple[int, bool], Callable[[], Any]] = {}
    for i, subject in enumerate(subjects):
        contenders |= {(i, False): subject.run, (i, True): subject.run_with_hooks}
    with undisturbed(device) as warnings:
        ceilings = measure_ceilings(device, seconds / 10)
        samples = until_steady(contenders, seconds, _unsteadiness, warnings)
        profile, *stock = (
            subject.profile(samples[i, False], samples[i, True], ceilings)
            for i, subject in enumerate(subjects)
        )
    profile.torch, profile.warnings = stock[0] if stock else None, warnings
    profile.acceleration = str(said or "")
    modules = {label: call.module for label, call in subjects[0].census.layers().items()}
    profile.findings = findings(profile, modules, said.left if said else None, device.type == "cpu")
    return profile


def _unsteadiness(samples: dict[tuple[int, bool], list[Any]]) -> float:
    """As a share of a pass: its spread, or the stalls that strike now one layer and now another,
    and so are in no layer's median."""
    total = Timing.of([*map(sum, samples[0, False])])
    layers = np.array([[*map(sum, times.values())] for times in samples[0, True]])
    stalls = np.median(layers.sum(1)) - np.median(layers, 0).sum()
    return float(max(total.spread_ms / 2, stalls) / total.ms)


def recorded_profile(
    recorder: Recorder, total_ms: float, shape: tuple[int, ...], device: torch.device
) -> Profile:
    """The table of forward passes that were made for their own sake."""
    times, total = recorder.milliseconds(), Times(forward_ms=total_ms, backward_ms=0)
    layers = _with_remainder([*_rows(recorder, [times]).values()], total, REMAINDER)
    return Profile(hardware=hardware(device), input_shape=shape, layers=layers, total=total)


class _Subject:
    def __init__(self, model: nn.Module, given: Arguments, backward: bool, clock: Clock) -> None:
        self._model, self._given, self._backward, self._clock = model, given, backward, clock
        self._shapes = [tuple(x.shape) for x in tensors_in(given)]
        self._seeds: dict[tuple[Any, ...], Tensor] = {}
        self._store: Store | None = None
        if isinstance(model, Network) and not backward:  # Filters are packed once, as in a command.
            self._store = {}
            model.register_forward_hook(lambda *_: None)  # Or only the total would merge layers.
        try:
            self.run(), self.run()  # A lazy layer is made in the first.
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # This runs the user's own code.
            shapes = ", ".join(map(str, self._shapes))
            raise SegtoolError(f"the model fails on {shapes}: {first_line(error)}") from error
        self._captured = captured_modules(model)
        self.census = self._recorder()
        self._costs = count_costs(model, self.census, self.run)

    def run(self) -> list[float]:
        self._model.zero_grad()
        clock = self._clock
        synchronize(tensors_in(self._given)[0].device)
        with torch.set_grad_enabled(self._backward), fixed_weights(self._store):
            args, kwargs = tree_map_only(Tensor, _fresh, self._given)
            start = clock.now()
            result = self._model(*args, **kwargs)
            middle = clock.now()
        outputs = [tensor for tensor in tensors_in(result) if tensor.grad_fn]
        if not outputs:
            return [clock.milliseconds(start, middle), 0.0]
        seeds = [*map(self._seed, outputs)]
        turn = clock.now()
        torch.autograd.backward(outputs, seeds)
        end = clock.now()
        return [clock.milliseconds(start, middle), clock.milliseconds(turn, end)]

    def run_with_hooks(self) -> dict[str, list[float]]:
        with self._recorder() as recorder:
            self.run()
        return recorder.milliseconds(self.census.layers())

    def _recorder(self) -> Recorder:
        return Recorder(self._model, self._clock, self._captured)

    def _seed(self, out: Tensor) -> Tensor:
        if (key := (out.shape, out.dtype)) not in self._seeds:
            generator = torch.Generator(out.device).manual_seed(0)
            self._seeds[key] = torch.empty_like(out).normal_(generator=generator)
        return self._seeds[key]

    def profile(
        self, totals: list[list[float]], passes: list[dict[str, list[float]]], ceilings: Ceilings
    ) -> Profile:
        rows = []
        for call, row in _rows(self.census, passes).items():
            row.replaces = [*call.replaces]
            rows.append(_with_cost(row, self._costs[call.label], ceilings))
        total, device = _times(totals), tensors_in(self._given)[0].device
        return PrintableProfile(
            hardware=hardware(device),
            input_shape=self._shapes[0],
            other_input_shapes=self._shapes[1:],
            ceilings=ceilings._asdict(),
            layers=_with_remainder(rows, total, LAUNCHES if device.type == "cuda" else REMAINDER),
            total=total,
            totals_ms=[*map(sum, totals)],
        )


def _stock_subject(model: nn.Module, given: Arguments, backward: bool, clock: Clock) -> _Subject:
    """In channels_last, unless its code needs NCHW."""

    def stock_copy() -> Any:
        if isinstance(model, Network):
            return model.stock()
        return copy_of(original(model))

    def turned(x: Tensor) -> Tensor:
        return x if is_lazy(x) or x.dim() != 4 else as_channels_last(x)

    try:
        return _Subject(
            stock_copy()._apply(turned), tree_map_only(Tensor, turned, given), backward, clock
        )
    except SegtoolError:
        return _Subject(stock_copy(), given, backward, clock)


def _fresh(x: Tensor) -> Tensor:
    """A copy, as a first layer may work in place."""
    return x.detach().clone().requires_grad_().clone() if x.requires_grad else x.clone()


def _times(samples: list[list[float]]) -> Times:
    forward, backward = map(Timing.of, zip(*samples, strict=True))
    return Times(
        forward_ms=forward.ms,
        backward_ms=backward.ms,
        forward_spread_ms=forward.spread_ms,
        backward_spread_ms=backward.spread_ms,
    )


def _rows(recorder: Recorder, passes: list[dict[str, list[float]]]) -> dict[Call, Row]:
    """A layer's parameters count at its first use only."""
    rows, counted = {}, set[nn.Module]()
    for label, call in recorder.layers().items():
        rows[call] = _row(call, [times[label] for times in passes])
        rows[call].parameters *= call.module not in counted
        counted.add(call.module)
    return rows


def _row(call: Call, samples: list[list[float]]) -> Row:
    module = call.module
    kind = getattr(module, "original_name", type(module).__name__)  # TorchScript's.
    if call.is_leaf and isinstance(spec := getattr(module, "spec", None), Block):
        kind = spec.summary
    layers = call.replaces.values() if call.summary else [module]
    return Row(
        name=call.label,
        kind=call.summary or kind,
        output_shape=call.shape,
        parameters=sum(p.numel() for m in layers for p in m.parameters(recurse=call.is_leaf)),
        **_times(samples).model_dump(),
    )


def _with_cost(row: Row, cost: Cost, ceilings: Ceilings) -> Row:
    row.forward_flops, row.backward_flops = cost.flops
    row.forward_bytes, row.backward_bytes = cost.moved
    row.kept_bytes = cost.kept
    row.uncounted = sorted(cost.uncounted)
    if row.flops is None:
        return row
    computing = row.flops / ceilings.gflops / 1e6
    moving = row.moved_bytes / ceilings.gigabytes_per_second / 1e6
    if row.ms > 0 and moving > 0:
        row.bound = "compute" if computing > moving else "memory"
        row.percent_of_limit = 100 * max(computing, moving) / row.ms
    return row


def _with_remainder(rows: list[Row], total: Times, name: str) -> list[Row]:
    forward = total.forward_ms - sum(row.forward_ms for row in rows)
    backward = total.backward_ms - sum(row.backward_ms for row in rows)
    rows = [*rows, Row(name=name, forward_ms=forward, backward_ms=backward)]
    for row in rows:
        row.share = row.ms / total.ms if total.ms else 0.0
    return rows
