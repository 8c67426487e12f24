"""segtool bench model"""

from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from segtool.cli import early, options
from segtool.errors import UsageError

if TYPE_CHECKING:
    from segtool.bench.model import Race

_PICTURE = 512, 768


def model(
    config: options.Config = None,
    model: options.BenchModel = None,
    size: Annotated[
        str | None,
        Option(metavar="WxH", help="Default: 768x512 to infer, and the config's crop to train."),
    ] = None,
    batch: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Default: 1 to infer, and the config's to train."),
    ] = None,
    image: options.Image = None,
    compiled: Annotated[
        bool, Option("--compile/--no-compile", help="Include torch.compile, which takes minutes.")
    ] = True,
    dncnn: Annotated[
        bool, Option("--dncnn", help="Include a 20-layer, 64-channel DnCNN in inference.")
    ] = False,
    seconds: options.Seconds = 8,
    device: options.Device = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Time inference and a step of `train` beside the stock alternatives."""
    chosen = options.parse_size(size)
    early.check_network(config, model)

    from segtool.bench.model import bench_inference, bench_training
    from segtool.bench.subject import choose_network, make_input
    from segtool.cli import output
    from segtool.devices import choose_device, hardware

    where = choose_device(device, threads)
    network = choose_network(config, model).to(where)
    if network.architecture.odds:
        raise UsageError("stock layers cannot run a codec, so there is no peer: use `bench layers`")
    channels, warn = network.config.model.channels, cache(partial(output.say, "warning"))
    picture = make_input(network, (batch or 1, channels, *(chosen or _PICTURE)), image, where)
    source = make_input(network, (1, channels, *_PICTURE), image, where)
    changes = {"batch": batch, "crop": chosen and max(min(chosen), 4)}
    overrides = tuple(f"train.{key}={value}" for key, value in changes.items() if value)
    if compiled:
        output.say("note", "torch.compile needs a minute or more; --no-compile leaves it out")
    races = {
        "inference": bench_inference(network, picture, seconds, compiled, dncnn, warn, precision),
        "training": bench_training(network, source, overrides, seconds, compiled, warn, precision),
    }
    if json:
        output.print_json({"hardware": hardware(where)} | races)
        return
    output.line(f"{model or config or 'default'} on {image or 'photo-like noise'}")
    output.line(output.machine(hardware(where)), "dim")
    for name, race in races.items():
        _show(name, race)


def _show(name: str, race: "Race") -> None:
    from segtool.cli.output import line
    from segtool.tables import quantity, show, table

    batch, _, height, width = race.input_shape
    line()
    headers = ["ms", "±", "vs ours", "peak", *(["kept"] if race.kept_ratio else [])]
    rows = table(f"{name}, {batch} at {width}x{height}", *headers)
    for c in race.contenders:
        digits = 1 if race.contenders[0].ms >= 10 else 2
        times = (
            f"{c.ms:.{digits}f}",
            f"{c.spread_ms / 2:.{digits}f}",
            f"{c.ms / race.contenders[0].ms:.2f}x",
        )
        sizes = quantity(c.peak_bytes, "B"), quantity(c.kept_bytes, "B")
        rows.add_row(c.name, *(times + sizes)[: len(headers)])
    show(rows)
    kept = f", keeping {race.kept_ratio:.0%} as much for backward" if race.kept_ratio else ""
    line(f"{race.speedup:.2f}x as fast as {race.fastest_stock}{kept}", "bold")
    if race.fastest_float32 != race.fastest_stock:
        line(f"{race.speedup_float32:.2f}x as fast as {race.fastest_float32}, in float32", "bold")
    if race.shares:
        line("our step: " + ", ".join(f"{name} {x:.0%}" for name, x in race.shares.items()), "dim")
