"""A whole model beside the fastest ways to run it on stock layers."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from segtool.bench.costs import saved_for_backward
from segtool.bench.runtimes import ONNX_RUNTIME, OPENVINO, OPENVINO_DEFAULTS, runtimes
from segtool.bench.steps import stepping, trainer_of
from segtool.bench.timing import Timing, race, race_in_cycles
from segtool.data.find import Warn
from segtool.errors import SegtoolError, first_line
from segtool.graphs import Graphs
from segtool.model.network import Network
from segtool.model.runner import Runner
from segtool.ops.cpu.native import instruction_set
from segtool.precision import exact_float32, inner_type
from segtool.training.timings import StepTimer

OURS, COMPILED, DNCNN = "segtool", "torch.compile", "DnCNN-20"
HALF_GRAPH = "torch.compile, 16-bit, as a graph"
PLANAR, CHANNELS_LAST = "torch NCHW", "torch channels_last"
BFLOAT16 = "torch bfloat16"
_NARROW = HALF_GRAPH, BFLOAT16, OPENVINO_DEFAULTS
_LARGEST_MEAN_ERROR = 2e-3  # A near tie can move a switch, and with it a few pixels.
_WATCHED_STEPS = 8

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
    fastest_float32: str
    speedup_float32: float
    kept_ratio: float | None
    shares: dict[str, float] | None = None
    """Of our step, for each of its phases."""


def bench_inference(
    model: Network,
    x: Tensor,
    seconds: float,
    compiled: bool,
    dncnn: bool,
    warn: Warn,
    precision: str = "auto",
) -> Race:
    model = copy.deepcopy(model).eval()
    stock: Any = model.stock()
    for block in stock.blocks():
        block.fold()
    interleaved = copy.deepcopy(stock).to(memory_format=torch.channels_last)
    defaults = _stock_settings(precision)
    runs: dict[str, Run] = {
        OURS: partial(Runner(model, precision).unchecked, x),
        PLANAR: torch.no_grad()(defaults(partial(stock, x.contiguous()))),
        CHANNELS_LAST: torch.no_grad()(defaults(partial(interleaved, x))),
    }
    if compiled and x.is_cpu:
        runs[COMPILED] = torch.no_grad()(partial(_compiled(interleaved, freezing=True), x))
    elif compiled:
        half = _compiled(copy.deepcopy(interleaved).half(), freezing=True)
        runs[HALF_GRAPH] = _replayed(torch.no_grad()(partial(half, x.half())), x.device)
    if _has_bfloat16(x, precision):
        narrow = copy.deepcopy(interleaved).bfloat16()
        runs[BFLOAT16] = torch.no_grad()(partial(narrow, x.bfloat16()))
    _compile_now(runs, warn)
    runs |= runtimes(model, x, precision)
    _require_agreement(runs)
    for name in _disagreeing(runs):
        warn(f"{name} disagrees with stock torch on this picture, and is left out")
        del runs[name]
    if dncnn:
        runs[DNCNN] = _dncnn(x)
    times = race(runs, x.device, seconds)
    _require_agreement(runs)  # By now, ours is a replay.
    runs[OURS] = partial(Runner(model, precision).unchecked, x)  # A replay would allocate nothing.
    return _result(runs, times, {}, tuple(x.shape), x.device)


def bench_training(
    model: Network,
    picture: Tensor,
    overrides: tuple[str, ...],
    seconds: float,
    compiled: bool,
    warn: Warn,
    precision: str = "auto",
) -> Race:
    """Every contender is in the same loop, with the same data, loss and optimiser."""
    with ExitStack() as stack:
        leader = stack.enter_context(trainer_of(model, picture, overrides, precision))
        ours, train, defaults = leader.model, leader.run.config.train, _stock_settings(precision)
        deepest = -(-train.crop // (2 * ours.architecture.grid))
        if ours.architecture.batch_norm and train.batch * deepest < 2:
            raise SegtoolError("stock BatchNorm needs a larger --size or --batch than that")
        planar, interleaved, single = ours.stock(), ours.stock(), torch.float32
        variants: dict[str, tuple[Network, Any, torch.dtype, bool]] = {
            OURS: (ours, ours, leader.learner.dtype, True),
            PLANAR: (planar, lambda x, **more: planar(x.contiguous(), **more), single, False),
            CHANNELS_LAST: (interleaved, interleaved, single, False),  # As the crops are.
        }
        if _has_bfloat16(picture, precision):
            variants[BFLOAT16] = (stock := ours.stock()), stock, torch.bfloat16, False
        if compiled:
            stock = ours.stock()
            dtype = single if picture.is_cpu else inner_type(ours.device, "auto", training=True)
            name = COMPILED if picture.is_cpu else HALF_GRAPH
            variants[name] = stock, _compiled(stock, freezing=False), dtype, True
        settings: dict[str, Any] = {
            OURS: exact_float32(),
            PLANAR: defaults,
            CHANNELS_LAST: defaults,
        }
        steps = {name: stepping(leader, *variant, warn) for name, variant in variants.items()}
        steps |= {name: setting(steps[name]) for name, setting in settings.items()}
        # On a GPU, a step whose phases are timed is not replayed.
        timers = {name: StepTimer(ours, enabled=True) for name in steps}
        watched: dict[str, Run] = {name: partial(steps[name], timers[name]) for name in steps}
        _compile_now(watched, warn)
        kept = {}
        for name, run in watched.items():
            with saved_for_backward(variants[name][0], (sizes := list[int]()).append):
                run()
            kept[name] = sum(sizes)
        timers[OURS].take_shares()
        runs, unwatched = watched, StepTimer(ours, enabled=False)
        if not picture.is_cpu:
            runs = {name: partial(steps[name], unwatched) for name in watched}
        times = race_in_cycles(runs, ours.device, seconds, leader.learner.optimizer.cycle)
        for _ in range(0 if picture.is_cpu else _WATCHED_STEPS):
            watched[OURS]()
        shares = timers[OURS].take_shares()
        shape = train.batch, ours.config.model.channels, train.crop, train.crop
        return replace(_result(watched, times, kept, shape, ours.device), shares=shares)


def _has_bfloat16(x: Tensor, precision: str) -> bool:
    """A processor that only emulates it is far slower than in float32."""
    native = torch.cpu._is_avx512_bf16_supported() and instruction_set() == "avx512"
    return x.is_cpu and precision != "float32" and native


def _require_agreement(runs: dict[str, Run]) -> None:
    if _disagreeing({name: runs[name] for name in (OURS, PLANAR)}):
        raise SegtoolError(f"{OURS} disagrees with stock torch, so its time means nothing")


def _disagreeing(runs: dict[str, Run]) -> list[str]:
    expected, names = runs[PLANAR](), []
    for name, run in runs.items():
        # bfloat16 keeps two or three digits.
        allowed = 0.05 * expected.abs().mean() * (name in (BFLOAT16, OPENVINO_DEFAULTS))
        if not (run() - expected).abs().mean() <= _LARGEST_MEAN_ERROR + allowed:
            names.append(name)
    return names


def _stock_settings(precision: str) -> Callable[[Any], Any]:
    """Torch's defaults, which on a GPU allow TF32, unless we are held to float32 too. cuDNN may
    search for its fastest methods."""

    @contextmanager
    def settings() -> Iterator[None]:
        before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with exact_float32() if precision == "float32" else nullcontext():
                yield
        finally:
            torch.backends.cudnn.benchmark = before

    return settings()


def _replayed(run: Run, device: torch.device) -> Run:
    """Its first call compiles and captures."""

    graphs = Graphs(device)

    @cache
    def captured() -> tuple[Callable[[], None], Any]:
        with graphs.rehearsal():
            run()
        return graphs.capture(run)

    def replayed() -> Any:
        replay, result = captured()
        replay()
        return result

    return replayed


def _compiled(stock: Network, freezing: bool) -> Any:
    torch.compiler.reset()
    options: Any = {"freezing": freezing}  # Packs the weights and fuses ReLU into them.
    return torch.compile(stock, dynamic=False, options=options)


def _compile_now(runs: dict[str, Run], warn: Warn) -> None:
    if (name := COMPILED if COMPILED in runs else HALF_GRAPH) not in runs:
        return
    from torch._inductor import config  # Slow to import.

    try:
        with config.patch(freezing=True):  # Dynamo reads this one before the options above apply.
            runs[name]()
    except RuntimeError as error:
        warn(f"torch.compile, which needs a compiler, is left out: {first_line(error)}")
        del runs[name]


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
        unseen = name in (ONNX_RUNTIME, OPENVINO, OPENVINO_DEFAULTS, HALF_GRAPH)
        peak = None if unseen else _peak(run, device)
        contenders.append(Contender(name, *times[name][:2], peak, kept.get(name)))
    peers = sorted((c for c in contenders if c.name not in (OURS, DNCNN)), key=lambda c: c.ms)
    best, exact, ours = peers[0], next(c for c in peers if c.name not in _NARROW), times[OURS].ms
    ratio = kept[OURS] / kept[best.name] if kept else None
    return Race(shape, contenders, best.name, best.ms / ours, exact.name, exact.ms / ours, ratio)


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
