"""Shorter forms of a layer profile, for people to read."""

import re
from collections import defaultdict
from typing import Literal

from segtool.bench.profile import Profile, Row
from segtool.stopwatch import OWN_OPS

By = Literal["layer", "call", "kind"]

_SUMMED = "forward_ms", "backward_ms", "forward_spread_ms", "backward_spread_ms", "share"
_COUNTS = "parameters", "kept_bytes", "forward_bytes", "backward_bytes"
_FLOPS = "forward_flops", "backward_flops"


def without_use(name: str) -> str:
    return re.sub(r" #\d+", "", name)


def summed(name: str, rows: list[Row]) -> Row:
    """It keeps what they all have in common."""
    terms = {key: [getattr(row, key) for row in rows] for key in _SUMMED + _COUNTS + _FLOPS}
    fields = {key: None if None in values else sum(values) for key, values in terms.items()}
    for key in "kind", "output_shape", "bound":
        if len({getattr(row, key) for row in rows}) == 1:
            fields[key] = getattr(rows[0], key)
    if fields.get("bound"):
        used = sum((row.percent_of_limit or 0) * row.ms for row in rows)
        fields["percent_of_limit"] = used / sum(row.ms for row in rows)
    uncounted = sorted({op for row in rows for op in row.uncounted})
    return Row.model_validate(fields | {"name": name, "uncounted": uncounted})


def grouped(
    profile: Profile, by: By = "layer", depth: int | None = None, top: int | None = None
) -> Profile:
    """A row for each layer, call or kind, or for each module at that `depth`. With `top`, the
    slowest come first, and the rest share a row."""

    def key(row: Row) -> str:
        if by == "kind":
            return OWN_OPS if row.name.endswith(OWN_OPS) else row.kind
        parts = without_use(row.name).removesuffix(f" {OWN_OPS}").split(".")
        if depth and len(parts) >= depth and row.name != OWN_OPS:
            return ".".join(parts[:depth])
        return row.name if by == "call" else without_use(row.name)

    def one(name: str, rows: list[Row]) -> Row:
        replaces = [stock.name for row in rows for stock in profile.stock_rows(row)]
        return summed(name, rows).model_copy(update={"replaces": replaces})

    *layers, remainder = profile.layers
    groups = defaultdict(list)
    for row in layers:
        groups[key(row)].append(row)
    counted = by == "kind" or not depth
    rows = [
        one(name + f" x{len(group)}" * (counted and len(group) > 1), group)
        for name, group in groups.items()
    ]
    if top or by == "kind":
        rows.sort(key=lambda row: -row.ms)
    if top and len(rows) > top:
        rows[top:] = [one(f"{len(rows) - top} more", rows[top:])]
    return profile.model_copy(update={"layers": [*rows, remainder]})
