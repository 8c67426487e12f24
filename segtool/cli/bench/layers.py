"""segtool bench layers"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from segtool.cli import options
from segtool.errors import UsageError


def layers(
    config: options.Config = None,
    model: options.BenchModel = None,
    module: Annotated[
        str | None, Option(metavar="PACKAGE:FACTORY", help="Any torch.nn.Module, by what makes it.")
    ] = None,
    size: options.BenchSize = "128x128",
    batch: options.Batch = 4,
    channels: Annotated[int, Option(min=1, metavar="N", help="Of --module's input.")] = 3,
    image: options.Image = None,
    detail: Annotated[
        bool, Option("--detail", help="Add spread, FLOPs, bytes and what limits each layer.")
    ] = False,
    vs: Annotated[Literal["torch"] | None, Option(help="Put the stock layers beside ours.")] = None,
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
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Show each layer's forward and backward time, and what limits it."""
    if module and (config or model):
        raise UsageError("give one of --config, --model and --module")
    if fail_above is not None and not baseline:
        raise UsageError("--fail-above needs --baseline")
    height, width = options.parse_size(size) or (128, 128)

    from segtool.bench import figures, subject
    from segtool.bench.baseline import compare_profiles, read_profile, require_no_slower
    from segtool.bench.layers import profile_layers
    from segtool.cli import output
    from segtool.cli.layer_table import show_layers
    from segtool.devices import choose_device
    from segtool.files import require_suffix, write_file
    from segtool.storage.outputs import guard

    if plot:
        require_suffix(plot, ".png", ".svg", ".pdf")
    saved = read_profile(baseline) if baseline else None
    where = choose_device(device, threads)
    if module:
        network = subject.import_module(module)
    else:
        network = subject.choose_network(config, model)
        channels = network.config.model.channels
    code = subject.source_of(module) if module else None
    guard([csv, trace, plot], [baseline, image, code, Path(config) if config else None], force)
    x = subject.make_input(network, (batch or 1, channels, height, width), image, where)
    profile = profile_layers(network.to(where).train(), x, vs_torch=bool(vs), seconds=seconds)

    comparison = compare_profiles(saved, profile) if saved else None
    for warning in comparison.warnings if comparison else []:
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
        output.print_json(profile.model_dump() | ({"baseline": comparison} if comparison else {}))
    else:
        output.line(
            f"{module or model or config or 'default'}: batch of {batch} at {width}x{height}"
        )
        output.line(output.machine(profile.hardware), "dim")
        show_layers(profile, detail, comparison)
    if saved and fail_above is not None:

        def measure(number: int) -> list[float]:
            longer = profile_layers(network, x, seconds=seconds * 2**number) if number else profile
            return longer.totals_ms

        require_no_slower(saved.total.ms, fail_above, measure)
