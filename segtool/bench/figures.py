"""A profile as a Perfetto trace and as a plot."""

import io
import json
from typing import Any

from segtool.bench.profile import Profile

_MOST_BARS, _MOST_LABELS = 40, 8


def trace(profile: Profile) -> bytes:
    """Chrome trace events for a typical step: each layer's median, laid end to end."""
    events: list[dict[str, Any]] = []
    for thread, (name, subject) in enumerate({"model": profile, "torch": profile.torch}.items(), 1):
        if subject is None:
            continue
        track, now = {"pid": 1, "tid": thread}, 0
        events.append({"ph": "M", "name": "thread_name", "args": {"name": name}, **track})
        for direction, rows in ("forward", subject.layers), ("backward", subject.layers[::-1]):
            whole = {"ph": "X", "name": direction, "ts": now, **track}
            events.append(whole)
            start = now
            for row in rows:
                length = max(0, round(1000 * getattr(row, f"{direction}_ms")))
                details = {"cat": direction, "args": row.model_dump(exclude={"name"})}
                events.append(
                    {"ph": "X", "name": row.name, "ts": now, "dur": length} | track | details
                )
                now += length
            whole["dur"] = now - start
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()


def plot(profile: Profile, format: str) -> bytes:
    """Time per layer, beside a roofline."""
    from matplotlib import rc_context  # Slow to import, and seldom needed.
    from matplotlib.figure import Figure

    slowest = sorted(profile.layers, key=lambda row: -row.ms)
    rows = [row for row in profile.layers if row in slowest[:_MOST_BARS]]
    stream = io.BytesIO()
    with rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure(figsize=(12, max(4.5, 0.2 * len(rows) + 1)), layout="constrained")
        bars, roof = figure.subplots(1, 2)
        names, forward = [row.name for row in rows], [row.forward_ms for row in rows]
        bars.barh(names, forward, label="forward")
        bars.barh(names, [row.backward_ms for row in rows], left=forward, label="backward")
        title = "Time per layer" if len(rows) == len(slowest) else f"The {len(rows)} slowest layers"
        bars.set(xlabel="ms", title=title, ylim=(len(rows) - 0.5, -0.5))
        bars.legend()
        _roofline(roof, profile)
        figure.savefig(stream, format=format, dpi=110)
    return stream.getvalue()


def _roofline(axes: Any, profile: Profile) -> None:
    peak, bandwidth = profile.ceilings["gflops"], profile.ceilings["gigabytes_per_second"]
    rows = sorted((row for row in profile.layers if row.bound and row.flops), key=lambda r: -r.ms)
    xs = [(row.flops or 0) / row.moved_bytes for row in rows]
    ys = [(row.flops or 0) / row.ms / 1e6 for row in rows]
    ridge = peak / bandwidth
    corners = [min([ridge, *xs]) / 2, ridge, max([ridge, *xs]) * 3]
    limit = f"{bandwidth:.0f} GB/s, {peak:.0f} GFLOP/s"
    axes.loglog(corners, [min(peak, x * bandwidth) for x in corners], "k", label=f" {limit}")
    for i, (row, x, y) in enumerate(zip(rows, xs, ys, strict=True)):
        style = {"label": f" {row.name}"} if i < _MOST_LABELS else {"color": "0.7", "zorder": 0}
        axes.scatter(x, y, 20 + 300 * max(row.share, 0), **style)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.set(xlabel="FLOP per byte", ylabel="GFLOP/s", title="Roofline")
    axes.legend(loc="lower right", fontsize=9)
