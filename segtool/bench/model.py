"""A whole model beside the fastest ways to run its stock twin."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from segtool.bench.costs import saved_for_backward
from segtool.bench.runtimes import ONNX_RUNTIME, OPENVINO, runtimes
from segtool.bench.steps import stepping, trainer_of
from segtool.bench.timing import Timing, race, race_in_cycles
from segtool.data.find import Warn
from segtool.errors import SegtoolError, first_line
from segtool.model.network import Network
from segtool.training.optimizer import REFRESH_EVERY
from segtool.training.timings import StepTimer

OURS, COMPILED, DNCNN = "segtool", "torch.compile", "DnCNN-20"
PLANAR, CHANNELS_LAST = "torch NCHW", "torch channels_last"
_LARGEST_MEAN_ERROR = 2e-3  # A near tie can move a switch, and with it a few pixels.

Run = Callable[[], Any]


@dataclass(frozen=True)
class Contender:
    name: str
    ms: float
    spread_ms: float
    peak_bytes: int | None
    """Of tensors, above what was held before."""
    kept_bytes: int | None


@dataclass(frozen=True)
class Race:
    input_shape: tuple[int, ...]
    contenders: list[Contender]
    fastest_stock: str
    speedup: float
    kept_ratio: float | None
    shares: dict[str, float] | None = None
    """Of our step, for each of its phases."""


def bench_inference(
    model: Network, x: Tensor, seconds: float, compiled: bool, dncnn: bool, warn: Warn
) -> Race:
    model = copy.deepcopy(model).eval()
    twin: Any = model.twin()
    for block in twin.blocks():
        block.fold()
    interleaved = copy.deepcopy(twin).to(memory_format=torch.channels_last)
    variants = {OURS: (model, x), PLANAR: (twin, x.contiguous()), CHANNELS_LAST: (interleaved, x)}
    if compiled:
        variants[COMPILED] = _compiled(interleaved, freezing=True), x
    runs: dict[str, Run] = {}
    for name, (module, given) in variants.items():
        runs[name] = torch.no_grad()(lambda module=module, given=given: module(given))
    _compile_now(runs, warn)
    runs |= runtimes(model, x)
    expected = runs[PLANAR]()
    for name, run in runs.items():
        if not (run() - expected).abs().mean() <= _LARGEST_MEAN_ERROR:
            raise SegtoolError(f"{name} disagrees with stock torch, so nothing was timed")
    if dncnn:
        runs[DNCNN] = _dncnn(x)
    return _result(runs, race(runs, x.device, seconds), {}, tuple(x.shape), x.device)


def bench_training(
    model: Network,
    picture: Tensor,
    overrides: tuple[str, ...],
    seconds: float,
    compiled: bool,
    warn: Warn,
) -> Race:
    """Every contender is in the same loop, with the same data, loss and optimiser."""
    with ExitStack() as stack:
        leader = stack.enter_context(trainer_of(model, picture, overrides))
        ours, train = leader.model, leader.run.config.train
        planar, interleaved = ours.twin(), ours.twin()
        variants: dict[str, tuple[Network, Any]] = {
            OURS: (ours, ours),
            PLANAR: (planar, lambda x, **options: planar(x.contiguous(), **options)),
            CHANNELS_LAST: (interleaved, interleaved),  # As the crops are.
        }
        if compiled:
            variants[COMPILED] = (twin := ours.twin()), _compiled(twin, freezing=False)
        timers = {name: StepTimer(ours, enabled=True) for name in variants}
        runs: dict[str, Run] = {
            name: stepping(leader, *variant, timers[name]) for name, variant in variants.items()
        }
        _compile_now(runs, warn)
        kept = {}
        for name, run in runs.items():
            with saved_for_backward(variants[name][0], (sizes := list[int]()).append):
                run()
            kept[name] = sum(sizes)
        timers[OURS].take_shares()
        times = race_in_cycles(runs, ours.device, seconds, REFRESH_EVERY)
        shares = timers[OURS].take_shares()
        shape = train.batch, ours.config.model.channels, train.crop, train.crop
        return replace(_result(runs, times, kept, shape, ours.device), shares=shares)


def _compiled(twin: Network, freezing: bool) -> Any:
    torch.compiler.reset()
    options: Any = {"freezing": freezing}  # Packs the weights and fuses ReLU into them.
    return torch.compile(twin, dynamic=False, options=options)


def _compile_now(runs: dict[str, Run], warn: Warn) -> None:
    if COMPILED not in runs:
        return
    from torch._inductor import config  # Slow to import.

    try:
        with config.patch(freezing=True):  # Dynamo reads this one before the options above apply.
            runs[COMPILED]()
    except RuntimeError as error:
        warn(f"torch.compile failed here and is left out: {first_line(error)}")
        del runs[COMPILED]


def _dncnn(x: Tensor) -> Run:
    """Twenty layers of 64 channels with BatchNorm folded away, in the faster layout."""
    widths = [x.shape[1], *[64] * 19, x.shape[1]]
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
    network: Any = nn.Sequential(*layers[:-1])
    network.to(x.device, memory_format=torch.channels_last)
    return torch.no_grad()(lambda: x - network(x))


def _result(
    runs: dict[str, Run],
    times: dict[str, Timing],
    kept: dict[str, int],
    shape: tuple[int, ...],
    device: torch.device,
) -> Race:
    contenders = []
    for name, run in runs.items():
        peak = None if name in (ONNX_RUNTIME, OPENVINO) else _peak(run, device)
        contenders.append(Contender(name, *times[name], peak, kept.get(name)))
    best = min((c for c in contenders if c.name not in (OURS, DNCNN)), key=lambda c: c.ms)
    ratio = kept[OURS] / kept[best.name] if kept else None
    return Race(shape, contenders, best.name, best.ms / times[OURS].ms, ratio)


def _peak(run: Run, device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
        run()
    assert profiler is not None and profiler.kineto_results is not None
    events: Any = profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(accumulate(size for _, size in changes), default=0)
