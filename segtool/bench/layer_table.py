"""The table of a layer profile."""

import io
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from segtool.bench.baseline import Change, Comparison
from segtool.bench.grouping import grouped, summed, without_use
from segtool.bench.profile import Profile, Row
from segtool.tables import bar, console, dimensions, plain, quantity, show, table

Cell = Callable[[Row], str | Text]
_BAR = ""
_COST_COLUMNS: dict[str, Cell] = {
    "kind": lambda row: plain(row.kind),
    "FLOPs": lambda row: "?" if row.flops is None else quantity(row.flops),
    "moved": lambda row: quantity(row.moved_bytes, "B"),
    "kept": lambda row: quantity(row.kept_bytes, "B"),
    "bound by": lambda row: f"{row.bound} {row.percent_of_limit:3.0f}%" if row.bound else "",
}


class PrintableProfile(Profile):
    def __str__(self) -> str:
        text = io.StringIO()
        options: Any = {"markup": False, "emoji": False, "force_jupyter": False}
        show_layers(grouped(self), screen=Console(file=text, force_terminal=False, **options))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    __repr__ = __str__


def show_layers(
    profile: Profile,
    detail: bool = False,
    baseline: Comparison | None = None,
    screen: Console | None = None,
    nested: bool = True,
) -> None:
    """If it is `nested`, stock layers stand under ours, and each module's layers get a sum."""
    screen = screen or console()

    def remark(text: str) -> None:
        screen.print(Text(plain(text), "dim"), soft_wrap=True)

    room = screen.width if screen.is_terminal else 80
    show(_table(profile, _time_columns(profile, detail, baseline, room), nested), screen)
    if baseline:
        remark("Only changes beyond the noise are shown; = is no change.")
    if detail:
        screen.print()
        show(_table(profile, _COST_COLUMNS, nested), screen)
        gflops, gigabytes = profile.ceilings["gflops"], profile.ceilings["gigabytes_per_second"]
        remark(f"The limits, measured in this run: {gflops:.0f} GFLOP/s, {gigabytes:.0f} GB/s.")
        if unknown := sorted({op for row in profile.layers for op in row.uncounted}):
            remark(f"? is unknown, as there is no formula for {', '.join(unknown)}.")


def _table(profile: Profile, columns: dict[str, Cell], nested: bool) -> Table:
    rows = table("layer", *columns)
    for column in rows.columns:
        if column.header in ("kind", _BAR):
            column.justify = "left"

    def add(row: Row, style: str = "") -> None:
        rows.add_row(plain(row.name), *(cell(row) for cell in columns.values()), style=style)

    for group, members in groupby(profile.layers, _group):
        layers = list(members)
        for row in layers:
            add(row)
            stocks = defaultdict(list)
            for stock in profile.stock_rows(row) if nested else ():
                stocks[without_use(stock.name)].append(stock)
            own = re.sub(r" x\d+$", "", without_use(row.name))
            for name, uses in stocks.items() if [*stocks] != [own] else ():
                name = f"  torch {name.removeprefix(f'{row.name.split()[0]}.')}"
                add(summed(name, uses).model_copy(update={"share": 0}), "dim")
        if nested and group and len(layers) > 1:
            replaced = [stock.name for row in layers for stock in profile.stock_rows(row)]
            add(summed(group, layers).model_copy(update={"replaces": replaced}), "bold")
    add(summed("total", profile.layers).model_copy(update=profile.total.model_dump()), "bold")
    return rows


def _time_columns(
    profile: Profile, detail: bool, baseline: Comparison | None, room: int
) -> dict[str, Cell]:
    def time(ms: float, spread_ms: float) -> str:
        if not detail:
            return f"{ms:.2f}"
        return f"{ms:.2f} ±{spread_ms / 2:.2f}" if spread_ms else f"{ms:.2f}      "

    columns: dict[str, Cell] = {}
    if room >= 60:
        columns["output"] = lambda row: dimensions(row.output_shape[1:])
    if room >= 60 and not (baseline or profile.torch):
        columns["params"] = lambda row: quantity(row.parameters)
    columns["fwd ms"] = lambda row: time(row.forward_ms, row.forward_spread_ms)
    if profile.total.backward_ms:
        columns["bwd ms"] = lambda row: time(row.backward_ms, row.backward_spread_ms)
    columns["share"] = lambda row: f"{row.share:z.0%}" if row.share else ""
    if profile.torch:
        columns["torch ms"] = lambda r: f"{ms:.2f}" if (ms := _stock_ms(profile, r)) else ""
        columns["faster"] = lambda r: f"{ms / r.ms:.1f}x" if (ms := _stock_ms(profile, r)) else ""
    elif room >= 76 and not detail:
        longest = max(row.share for row in profile.layers)
        columns[_BAR] = lambda row: bar(row.share / longest) if row in profile.layers else ""
    if baseline:
        changes = baseline.layers | {"total": baseline.total}
        columns["change"] = lambda row: _change(changes.get(row.name))
    return columns


def _group(row: Row) -> str:
    return row.name.split()[0].partition(".")[0] if "." in row.name else ""


def _stock_ms(profile: Profile, row: Row) -> float:
    if profile.torch and row.name == "total":
        return profile.torch.total.ms
    return sum(stock.ms for stock in profile.stock_rows(row)) if row.name[0] != "(" else 0


def _change(change: Change | None) -> str | Text:
    if change is None or not change.beyond_noise:
        return "=" if change else ""
    return Text(f"{change.percent:+.0f}%", "red" if change.percent > 0 else "green")
