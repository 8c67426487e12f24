"""What a layer profile says to do next. Each finding is weighed by the time that is at stake."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from torch import nn

from segtool.bench.grouping import grouped, without_use
from segtool.bench.profile import Profile, Row
from segtool.model.fused import FusedBlock
from segtool.ops.cpu.conv import FEW

_MOST_FINDINGS, _MOST_NAMES = 3, 2
_LEAST_SHARE, _LEAST_WASTE = 0.05, 0.25
_NEAR_LIMIT = 40  # Percent.
_LANES = {"avx512": 16, "avx2": 8, "baseline": 4}

Finding = tuple[float, str]
"""A share of the total time, and a sentence."""


def findings(
    profile: Profile, modules: Mapping[str, nn.Module], left: Mapping[str, str] | None, on_cpu: bool
) -> list[str]:
    """`modules` has each row's. `left` is why `accelerate` left layers alone, if it was used."""
    rows = profile.layers[:-1]
    ours = [(row, m) for row in rows if isinstance(m := modules[row.name], FusedBlock)]
    found, slow = list[Finding](), _why_slow(rows, ours, left or {}) if on_cpu else {}
    if not profile.warnings:  # Another program's time would pass for ours.
        found += [*_overhead(profile), *_memory(rows), *_slowest(profile, slow)]
    if on_cpu:
        found += _off_the_fast_path(rows, slow)
        fast = [(row, block) for row, block in ours if row.name not in slow]
        found += _wasted_lanes(fast, _LANES[str(profile.hardware["instruction_set"])])
    if left is None:
        found += _worth_accelerating(rows, modules)
    ranked = sorted((finding for finding in found if finding[0] >= _LEAST_SHARE), reverse=True)
    return [sentence for _, sentence in ranked[:_MOST_FINDINGS]]


def _named(rows: list[Row]) -> tuple[float, str]:
    """Their share, and the start of a sentence about them."""
    share = min(sum(row.share for row in rows), 1)
    names = [
        *dict.fromkeys(_spoken(without_use(row.name)) for row in sorted(rows, key=lambda r: -r.ms))
    ]
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return share, f"{share:.0%} of the time is in {', '.join(names[:_MOST_NAMES])}{more}"


def _spoken(name: str) -> str:
    return f"layer {name}" if name.isdecimal() else name


def _why_slow(
    rows: list[Row], ours: list[tuple[Row, FusedBlock]], left: Mapping[str, str]
) -> dict[str, str]:
    """For each row that is off the fast path."""
    reasons = {
        row.name: f"torch runs the layer, as {left[without_use(row.name)]}"
        for row in rows
        if without_use(row.name) in left
    }
    for row, block in ours:
        if (side := block.spec.kernel) > 7 or (side == 5 and not block.spec.grows):
            reasons[row.name] = f"the filter is {side}x{side}. 3x3 and 7x7 have faster kernels"
    return reasons


def _off_the_fast_path(rows: list[Row], reasons: dict[str, str]) -> Iterator[Finding]:
    for reason in dict.fromkeys(reasons.values()):
        share, start = _named([row for row in rows if reasons.get(row.name) == reason])
        yield share, f"{start}, where {reason}."


def _wasted_lanes(ours: list[tuple[Row, FusedBlock]], lanes: int) -> Iterator[Finding]:
    """The kernels take one vector of outputs at a time, or two."""
    by_width = defaultdict(list)
    for row, block in ours:
        if block.spec.outputs > FEW and block.spec.name != "out":
            by_width[block.spec.outputs].append(row)
    for width, members in by_width.items():
        step = lanes if width <= lanes else 2 * lanes
        whole, (share, start) = -(-width // step) * step, _named(members)
        if (waste := 1 - width / whole) >= _LEAST_WASTE:
            widths = f"{whole - step} to save time, or {whole}" if whole > step else whole
            yield (
                2 * share * waste,
                (
                    f"{start}, where {width} channels fill only {1 - waste:.0%} of the CPU's "
                    f"vectors, and take as long as {whole}. Use {widths} at no cost."
                ),
            )


def _worth_accelerating(rows: list[Row], modules: Mapping[str, nn.Module]) -> Iterator[Finding]:
    def is_fusable(m: nn.Module) -> bool:
        if not isinstance(m, nn.Conv2d):
            return False
        keeps_size = m.padding in ("same", (m.kernel_size[0] // 2,) * 2)
        plain = m.padding_mode == "zeros" and {*m.stride, *m.dilation, m.groups} == {1}
        return m.kernel_size in ((3, 3), (7, 7)) and keeps_size and plain

    share, start = _named([row for row in rows if is_fusable(modules[row.name])])
    yield share, f"{start}: convolutions that segtool.accelerate can take. Try --vs torch."


def _memory(rows: list[Row]) -> Iterator[Finding]:
    light = [row for row in rows if row.bound == "memory" and (row.flops or 0) < row.moved_bytes]
    share, start = _named([row for row in light if (row.percent_of_limit or 0) >= _NEAR_LIMIT])
    yield share / 2, f"{start}, whose limit is memory. Fewer or smaller tensors would help there."


def _slowest(profile: Profile, explained: Container[str]) -> Iterator[Finding]:
    for row in grouped(profile, top=1).layers[:-1][:1]:
        name, used = row.name.partition(" x")[0], row.percent_of_limit
        if row.bound != "compute" or not used or row.share < 0.2 or name in explained:
            return
        advice = "To save time, start with fewer channels there"
        if used < 15:
            advice = "It has too little work for each value or call: try a larger batch"
        start = f"{_spoken(name)} is the slowest, with {row.share:.0%} of the time"
        yield row.share / 2, f"{start}, at {used:.0f}% of the peak rate. {advice}."


def _overhead(profile: Profile) -> Iterator[Finding]:
    if (share := profile.layers[-1].share) >= 0.15:
        yield share, f"{share:.0%} of the time is outside the layers. A larger batch would hide it."
