"""segtool bench ops"""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from segtool.cli import options

if TYPE_CHECKING:
    from segtool.bench.ops import OpResult


def ops(
    size: Annotated[
        str | None, Option(metavar="WxH", help="One size, in place of three SegNet shapes.")
    ] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="With --size.")] = 8,
    channels: Annotated[int, Option(min=1, metavar="N", help="With --size.")] = 32,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16", "float64"], Option(help="Of the tensors.")
    ] = "float32",
    compiled: Annotated[
        bool, Option("--compile", help="Time torch.compile on pool + unpool too.")
    ] = False,
    seconds: options.Seconds = 0.2,
    device: options.Device = None,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Time each op beside torch and the memory floor."""
    chosen = options.parse_size(size)

    import torch

    from segtool.bench.ops import bench_ops, usual_shapes
    from segtool.cli import output
    from segtool.devices import choose_device, hardware

    where = choose_device(device, threads)
    if not json:
        output.line(output.machine(hardware(where)), "dim")
    results = []
    for shape in [(batch, channels, *chosen)] if chosen else usual_shapes(where):
        work = bench_ops(shape, getattr(torch, dtype), where, seconds, compiled)
        for _, group in groupby(work, lambda result: result.layout):
            rows = list(group)
            results += rows
            if not json:
                _show(rows)
    if json:
        output.print_json({"hardware": hardware(where), "ops": results})


def _show(results: list["OpResult"]) -> None:
    from segtool.cli.output import line
    from segtool.tables import dimensions, quantity, show, table

    first, last = results[0], results[-1]
    line()
    line(f"{dimensions(first.shape)} {first.dtype} {first.layout}", "bold")
    rows = table(
        "op", "pass", "ms", "±", "torch ms", "faster", "floor ms", "of floor", text_columns=2
    )
    for r in results:
        ours = f"{r.ms:.3f}", f"{r.spread_ms / 2:.3f}"
        others = f"{r.torch_ms:.3f}", f"{r.speedup:.1f}x", f"{r.floor_ms:.3f}"
        rows.add_row(r.op, r.direction, *ours, *others, f"{r.percent_of_floor:.0f}%")
    show(rows)
    if last.compiled_ms:
        line(f"torch.compile takes {last.compiled_ms:.3f} ms for {last.op}.")
    ours_kept = quantity(last.switch_bytes, "B")
    torch_kept = quantity(last.torch_index_bytes, "B")
    line(f"2x2 switches take {ours_kept}, and torch's indices {torch_kept}.", "dim")
