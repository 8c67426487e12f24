"""A whole model beside the fastest ways to run its stock twin."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segtool.bench.costs import saved_for_backward
from segtool.bench.timing import race
from segtool.data.find import Warn
from segtool.devices import training_precision
from segtool.errors import SegtoolError, first_line
from segtool.model.network import Network

OURS, COMPILED, ONNX, DNCNN = "segtool", "torch.compile", "ONNX Runtime", "DnCNN-20"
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
    fastest_torch: str
    speedup: float
    kept_ratio: float | None


def bench_inference(
    model: Network, x: Tensor, seconds: float, compiled: bool, dncnn: bool, warn: Warn
) -> Race:
    model = copy.deepcopy(model).eval()
    twin = model.twin()
    for block in twin.blocks():
        block.fold()
    runs: dict[str, Run] = {}
    for name, (module, given) in _variants(model, twin, x, compiled, freezing=True).items():
        runs[name] = torch.no_grad()(lambda module=module, given=given: module(given))
    _compile_now(runs, warn)
    if x.is_cpu and find_spec("onnx") and find_spec("onnxruntime"):
        runs[ONNX] = _onnx_runtime(model, x)
    expected = runs["torch NCHW"]()
    for name, run in runs.items():
        if not (run() - expected).abs().mean() <= _LARGEST_MEAN_ERROR:
            raise SegtoolError(f"{name} disagrees with stock torch, so nothing was timed")
    if dncnn:
        runs[DNCNN] = _dncnn(x)
    return _race(runs, {}, x, seconds)


def bench_training(model: Network, x: Tensor, seconds: float, compiled: bool, warn: Warn) -> Race:
    """Forward, loss, backward and fused Adam, whose rate is zero so that the weights stay."""
    model = copy.deepcopy(model).train()
    variants = _variants(model, model.twin(), x, compiled, freezing=False)

    def stepper(module: nn.Module, given: Tensor) -> Run:
        optimizer = torch.optim.Adam(module.parameters(), lr=0, fused=True)
        outputs = model.config.model.output_channels
        target = given if outputs == given.shape[1] else given[:, :1].expand(-1, outputs, -1, -1)

        def step() -> None:
            with training_precision(x.device):
                loss = F.mse_loss(module(given), target).log()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    runs = {name: stepper(*variant) for name, variant in variants.items()}
    _compile_now(runs, warn)
    kept = {}
    for name in runs:
        (module, given), sizes = variants[name], list[int]()
        with saved_for_backward(module, sizes.append), training_precision(x.device):
            module(given)
        kept[name] = sum(sizes)
    return _race(runs, kept, x, seconds)


def _variants(
    model: Network, twin: Any, x: Tensor, compiled: bool, freezing: bool
) -> dict[str, tuple[Any, Tensor]]:
    def channels_last() -> Any:
        return copy.deepcopy(twin).to(memory_format=torch.channels_last)

    variants = {
        OURS: (model, x),
        "torch NCHW": (twin, x.contiguous()),
        "torch channels_last": (channels_last(), x),
    }
    if compiled:
        torch.compiler.reset()
        options: Any = {"freezing": freezing}  # Packs the weights and fuses ReLU into them.
        variants[COMPILED] = torch.compile(channels_last(), dynamic=False, options=options), x
    return variants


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


def _onnx_runtime(model: Network, x: Tensor) -> Run:
    import onnxruntime  # Both of these need the onnx extra.

    from segtool.model.onnx_graph import to_onnx

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(to_onnx(model), options, ["CPUExecutionProvider"])
    feed = {"image": x.contiguous().numpy()}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def _dncnn(x: Tensor) -> Run:
    """Twenty layers of 64 channels with BatchNorm folded away, in the faster layout."""
    widths = [x.shape[1], *[64] * 19, x.shape[1]]
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
    network: Any = nn.Sequential(*layers[:-1])
    network.to(x.device, memory_format=torch.channels_last)
    return torch.no_grad()(lambda: x - network(x))


def _race(runs: dict[str, Run], kept: dict[str, int], x: Tensor, seconds: float) -> Race:
    times = race(runs, x.device, seconds)
    contenders = [
        Contender(name, *times[name], None if name == ONNX else _peak(run, x), kept.get(name))
        for name, run in runs.items()
    ]
    best = min((c for c in contenders if c.name.startswith("torch")), key=lambda c: c.ms)
    ratio = kept[OURS] / kept[best.name] if kept else None
    return Race(tuple(x.shape), contenders, best.name, best.ms / times[OURS].ms, ratio)


def _peak(run: Run, x: Tensor) -> int:
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats(x.device)
        before = torch.cuda.memory_allocated(x.device)
        run()
        return torch.cuda.max_memory_allocated(x.device) - before
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profiler:
        run()
    assert profiler is not None and profiler.kineto_results is not None
    events: Any = profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(accumulate(size for _, size in changes), default=0)
