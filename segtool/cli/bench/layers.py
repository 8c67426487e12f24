"""segtool bench layers"""

import sys
import textwrap
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from segtool.cli import early, options
from segtool.errors import UsageError

_LONG = 60


def layers(
    config: options.Config = None,
    model: options.BenchModel = None,
    module: Annotated[
        str | None,
        Option(metavar="SOURCE:NAME", help="Any nn.Module, as in './net.py:Net(3, wide=True)'."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="SHAPE",
            help="Each of --module's arguments, if it is not one picture: 4x16:int64 or mask=4x16.",
        ),
    ] = None,
    size: options.BenchSize = None,
    batch: options.Batch = None,
    channels: Annotated[int, Option(min=1, metavar="N", help="Of --module's input.")] = 3,
    image: options.Image = None,
    inference: Annotated[
        bool, Option("--inference", help="Time eval mode, with no gradients.")
    ] = False,
    detail: Annotated[
        bool, Option("--detail", help="Add spread, FLOPs, bytes and what limits each layer.")
    ] = False,
    by: Annotated[
        Literal["layer", "call", "kind"],
        Option(help="A row for each layer, each call of a layer, or each kind of layer."),
    ] = "layer",
    depth: Annotated[
        int | None, Option(min=1, metavar="N", help="Sum the layers of each module this deep.")
    ] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Show only the slowest rows.")
    ] = None,
    vs: Annotated[
        Literal["torch"] | None,
        Option(help="Put the stock layers beside ours. Accelerates a --module."),
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE.json", help="Compare with a saved --json.")
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(min=0, metavar="PERCENT", help="Exit 1 if the total is slower than the baseline's."),
    ] = None,
    csv: options.Csv = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write a Perfetto trace.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot times and a roofline.")] = None,
    seconds: options.Seconds = 3,
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Show each layer's forward and backward time, and what limits it.

    By default, on a batch of 4 at 128x128. A codec encodes and decodes one picture of 768x512.
    """
    if module and (config or model):
        raise UsageError("give one of --config, --model and --module")
    if inputs and (image or not module):
        raise UsageError("--input needs --module, and takes the place of --image")
    if fail_above is not None and not baseline:
        raise UsageError("--fail-above needs --baseline")
    if depth and by != "layer":
        raise UsageError(f"give --depth or --by {by}, not both")
    asked = options.parse_size(size)
    early.check_network(config, model)

    from segtool.files import require_suffix, write_file
    from segtool.storage.outputs import guard

    if plot:
        require_suffix(plot, ".png", ".svg", ".pdf")
    guard(outputs := [csv, trace, plot], [baseline, image, Path(config) if config else None], force)

    import torch

    from segtool.bench import figures, foreign, subject
    from segtool.bench.baseline import compare_profiles, read_profile, require_no_slower
    from segtool.bench.grouping import grouped
    from segtool.bench.layer_table import show_layers
    from segtool.bench.layers import profile_layers
    from segtool.bench.round_trip import PSNR, RoundTrip
    from segtool.cli import output
    from segtool.devices import choose_device
    from segtool.precision import computing_in, exact_float32, inner_type

    saved = read_profile(baseline) if baseline else None
    where = choose_device(device, threads)
    network: Any
    if module:
        network, code = _aside(foreign.import_module, module)
    else:
        network, code = subject.choose_network(config, model), None
        channels = network.architecture.picture_channels
    guard(outputs, [code], force)
    is_codec = not module and bool(network.architecture.odds)
    height, width = asked or ((512, 768) if is_codec else (128, 128))
    batch = batch or (1 if is_codec else 4)
    if inputs:
        given, described = foreign.make_inputs(inputs, where), ", ".join(inputs)
    else:
        x = subject.make_input(network, (batch, channels, height, width), image, where)
        given, described = ((x,), {}), f"batch of {batch} at {width}x{height}"
    network = network.to(where)
    if is_codec:
        if vs:
            raise UsageError(
                "--vs torch needs a model that stock layers can run, and this is a codec"
            )
        network, inference = RoundTrip(network, precision), True
        described += f", encoded to {PSNR} dB and decoded"
    network = network.train(not inference)
    exact = module and where.type == "cpu"  # As `accelerate` is there.
    dtype = inner_type(where, "float32" if exact else precision, training=not inference)

    def measured(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with exact_float32(), computing_in(where, dtype):
            return _aside(call, *args, **kwargs)

    run = partial(measured, profile_layers, network, *given, backward=not inference)
    profile = run(vs_torch=bool(vs), seconds=seconds)
    profile.hardware["precision"] = str(dtype).removeprefix("torch.")

    for remark in profile.acceleration.splitlines():
        output.say("accelerate", remark)
    if not (inference or profile.total.backward_ms):
        output.say("warning", "nothing that the model returns has a gradient: no backward pass ran")
    comparison = compare_profiles(saved, profile) if saved else None
    for warning in profile.warnings + (comparison.warnings if comparison else []):
        output.say("warning", warning)
    if csv:
        sides = {"model": profile.layers, "torch": profile.torch.layers if profile.torch else []}
        rows = [{"name": r.name, "side": s} | r.model_dump() for s in sides for r in sides[s]]
        output.write_csv(csv, rows)
    if trace:
        write_file(trace, figures.trace(profile))
    if plot:
        write_file(plot, figures.plot(profile, plot.suffix[1:].lower()))
    if json:
        advice = {"warnings": profile.warnings, "findings": profile.findings}
        output.print_json(
            profile.model_dump() | advice | ({"baseline": comparison} if comparison else {})
        )
    else:
        numbers = "with 16-bit integer products" if dtype == torch.int16 else f"in {str(dtype)[6:]}"
        described += f", {numbers}" * (dtype != torch.float32 or where.type != "cpu")
        output.line(f"{module or model or config or 'default'}: {described}")
        output.line(output.machine(profile.hardware), "dim")
        shown = grouped(profile, by, depth, top)
        changes = (
            compare_profiles(grouped(saved, by, depth), grouped(profile, by, depth))
            if saved
            else None
        )
        show_layers(shown, detail, changes, nested=not (depth or top or by == "kind"))
        if len(shown.layers) > _LONG:
            output.line("--top 20, --depth 2 or --by kind makes this table shorter.", "dim")
        if profile.findings:
            output.line()
        for finding in profile.findings:
            for line in textwrap.wrap(f"- {finding}", 80, subsequent_indent="  "):
                output.line(line)
    if saved and fail_above is not None:

        def measure(number: int) -> list[float]:
            return (run(seconds=seconds * 2**number) if number else profile).totals_ms

        require_no_slower(saved.total.ms, fail_above, measure)


def _aside(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What a user's module prints must not mix with the result."""
    with redirect_stdout(sys.stderr):
        return call(*args, **kwargs)
