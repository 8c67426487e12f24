"""Comparing a profile with a saved one."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from segtool.bench.profile import FORMAT_VERSION, Profile, Times
from segtool.errors import SegtoolError
from segtool.stopwatch import LAUNCHES, REMAINDER

# Two runs differ by more than the samples of one do, so the noise is never taken as less than this.
_LEAST_NOISE, _LEAST_NOISE_MS = 0.05, 0.05
_ROUNDS = 4  # Each is twice as long as the one before.


@dataclass(frozen=True)
class Change:
    before_ms: float
    percent: float
    beyond_noise: bool


@dataclass(frozen=True)
class Comparison:
    layers: dict[str, Change]
    total: Change
    warnings: list[str]


def read_profile(path: Path) -> Profile:
    try:
        profile = Profile.model_validate(json.loads(path.read_bytes()))  # PowerShell saves UTF-16.
    except (ValueError, RecursionError) as error:
        raise SegtoolError(f"{path} is not the output of `bench layers --json`") from error
    if not 0 < profile.total.ms < math.inf:
        raise SegtoolError(f"{path} is damaged: its total is {profile.total.ms} ms")
    if profile.format_version > FORMAT_VERSION:
        raise SegtoolError(f"{path} has format version {profile.format_version}: upgrade segtool")
    return profile


def compare_profiles(before: Profile, after: Profile) -> Comparison:
    old, new = (
        {row.name: row for row in p.layers if row.name not in (REMAINDER, LAUNCHES)}
        for p in (before, after)
    )
    facts: list[tuple[str, object, object]] = [
        (key, before.hardware.get(key, "float32" if key == "precision" else None), value)
        for key, value in after.hardware.items()
    ]
    facts.append(("input shape", before.input_shape, after.input_shape))
    facts.append(("list of other inputs", before.other_input_shapes, after.other_input_shapes))
    warnings = [
        f"the baseline's {key} was {was}, and this run's is {now}"
        for key, was, now in facts
        if was != now and key != "segtool"
    ]
    shared = [name for name in new if name in old]
    if unmatched := sorted(old.keys() ^ new.keys()):
        warnings.append(f"layers in only one of the two runs: {', '.join(unmatched)}")
    reshaped = [name for name in shared if old[name].output_shape != new[name].output_shape]
    if reshaped and before.input_shape == after.input_shape:
        warnings.append(f"layers whose shape differs from the baseline's: {', '.join(reshaped)}")
    layers = {name: _change(old[name], new[name]) for name in shared}
    return Comparison(layers, _change(before.total, after.total), warnings)


def require_no_slower(
    before_ms: float, percent: float, measure: Callable[[int], list[float]]
) -> None:
    """Passes only a median that is surely within the limit. `measure` gives a round's samples."""
    limit, samples = before_ms * (1 + percent / 100), list[float]()
    for number in range(_ROUNDS):
        samples = sorted(samples + measure(number))
        # The true median lies between these two samples, about 19 times in 20.
        rank = max(math.floor(len(samples) / 2 - math.sqrt(len(samples))), 0)
        low, high = samples[rank], samples[-1 - rank]
        if high <= limit:
            return
        if low > max(limit, before_ms * (1 + _LEAST_NOISE)):
            slower = 100 * (median(samples) / before_ms - 1)
            raise SegtoolError(
                f"{slower:,.0f}% slower than the baseline; the limit is {percent:g}%"
            )
    raise SegtoolError(
        f"cannot tell whether it is within {percent:g}% of the baseline's {before_ms:.2f} ms: "
        f"{len(samples)} samples put it between {low:.2f} and {high:.2f}. Try a quieter machine, "
        "more --seconds or a wider limit"
    )


def _change(before: Times, after: Times) -> Change:
    noise = max(before.spread_ms + after.spread_ms, _LEAST_NOISE * before.ms, _LEAST_NOISE_MS)
    difference = after.ms - before.ms
    return Change(before.ms, 100 * difference / max(before.ms, 1e-6), abs(difference) > noise)
