"""The table of a layer profile."""

from collections.abc import Callable
from itertools import groupby

from rich.text import Text

from segtool.bench.baseline import Change, Comparison
from segtool.bench.profile import Profile, Row
from segtool.cli.output import bar, dimensions, line, plain, quantity, show, table

Cell = Callable[[Row], str | Text]
_SUMMED = "forward_ms", "backward_ms", "parameters", "share", "kept_bytes"
_SUMMED_COSTS = "forward_flops", "backward_flops", "forward_bytes", "backward_bytes"


def show_layers(profile: Profile, detail: bool = False, baseline: Comparison | None = None) -> None:
    columns = _columns(profile, detail, baseline)
    rows = table(*columns, text_columns=2 if "kind" in columns else 1)
    if "" in columns:
        rows.columns[list(columns).index("")].justify = "left"

    def add(row: Row, style: str = "") -> None:
        rows.add_row(*(cell(row) for cell in columns.values()), style=style)

    for group, members in groupby(profile.layers, _group):
        layers = list(members)
        for row in layers:
            add(row)
            for stock in profile.stock_rows(row) if row.name.count(".") else []:
                name = stock.name.removeprefix(row.name).strip(". ")
                add(stock.model_copy(update={"name": f"  torch {name}", "share": 0}), "dim")
        if group and len(layers) > 1:
            add(_sum(group, layers), "bold")
    add(_sum("total", profile.layers).model_copy(update=profile.total.model_dump()), "bold")
    show(rows)
    if detail:
        limits = "{gflops:.0f} GFLOP/s and {gigabytes_per_second:.0f} GB/s".format(
            **profile.ceilings
        )
        line(f"Limits measured in this run: {limits}. ± is half the middle half's range.", "dim")
    if baseline:
        line("Only changes beyond the noise are shown; = is no change.", "dim")


def _columns(profile: Profile, detail: bool, baseline: Comparison | None) -> dict[str, Cell]:
    def time(ms: float, spread_ms: float) -> str:
        return f"{ms:.2f} ±{spread_ms / 2:.2f}" if detail and spread_ms else f"{ms:.2f}"

    columns: dict[str, Cell] = {"layer": lambda row: plain(row.name)}
    if detail:
        columns["kind"] = lambda row: plain(row.kind)
    columns["output"] = lambda row: dimensions(row.output_shape[1:])
    if detail or not (baseline or profile.torch):
        columns["params"] = lambda row: quantity(row.parameters)
    columns["fwd ms"] = lambda row: time(row.forward_ms, row.forward_spread_ms)
    if profile.total.backward_ms:
        columns["bwd ms"] = lambda row: time(row.backward_ms, row.backward_spread_ms)
    if detail:
        columns["FLOPs"] = lambda row: quantity(row.flops)
        columns["moved"] = lambda row: quantity(row.moved_bytes, "B")
        columns["kept"] = lambda row: quantity(row.kept_bytes, "B")
        columns["bound by"] = lambda r: f"{r.bound} {r.percent_of_limit:3.0f}%" if r.bound else ""
    columns["share"] = lambda row: f"{row.share:z.0%}" if row.share else ""
    if profile.torch:
        columns["torch ms"] = lambda r: f"{ms:.2f}" if (ms := _stock_ms(profile, r)) else ""
        columns["faster"] = lambda r: f"{ms / r.ms:.1f}x" if (ms := _stock_ms(profile, r)) else ""
    else:
        longest = max(row.share for row in profile.layers)
        columns[""] = lambda row: bar(row.share / longest) if row in profile.layers else ""
    if baseline:
        changes = baseline.layers | {"total": baseline.total}
        columns["change"] = lambda row: _change(changes.get(row.name))
    return columns


def _group(row: Row) -> str:
    return row.name.split()[0].partition(".")[0] if "." in row.name else ""


def _sum(name: str, rows: list[Row]) -> Row:
    sums = {key: sum(getattr(row, key) for row in rows) for key in _SUMMED + _SUMMED_COSTS}
    return Row.model_validate(sums | {"name": name})


def _stock_ms(profile: Profile, row: Row) -> float:
    if profile.torch and row.name == "total":
        return profile.torch.total.ms
    return sum(stock.ms for stock in profile.stock_rows(row)) if row.name[0] != "(" else 0


def _change(change: Change | None) -> str | Text:
    if change is None or not change.beyond_noise:
        return "=" if change else ""
    return Text(f"{change.percent:+.0f}%", "red" if change.percent > 0 else "green")
