"""Comparing a profile with a saved one."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from segtool.bench.profile import FORMAT_VERSION, Profile, Times
from segtool.errors import SegtoolError
from segtool.stopwatch import REMAINDER

# Two runs differ by more than the samples of one do, so the noise is never taken as less than this.
_LEAST_NOISE, _LEAST_NOISE_MS = 0.05, 0.05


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

    def slower_than(self, percent: float) -> bool:
        return self.total.beyond_noise and self.total.percent > percent


def read_profile(path: Path) -> Profile:
    try:
        profile = Profile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeDecodeError) as error:
        raise SegtoolError(f"{path} is not the UTF-8 output of `bench layers --json`") from error
    if profile.format_version > FORMAT_VERSION:
        raise SegtoolError(f"{path} has format version {profile.format_version}: upgrade segtool")
    return profile


def compare_profiles(before: Profile, after: Profile) -> Comparison:
    old, new = (
        {row.name: row for row in p.layers if row.name != REMAINDER} for p in (before, after)
    )
    facts: list[tuple[str, object, object]] = [
        (key, before.hardware.get(key), value) for key, value in after.hardware.items()
    ]
    facts.append(("input shape", before.input_shape, after.input_shape))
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


def _change(before: Times, after: Times) -> Change:
    noise = max(before.spread_ms + after.spread_ms, _LEAST_NOISE * before.ms, _LEAST_NOISE_MS)
    difference = after.ms - before.ms
    return Change(before.ms, 100 * difference / max(before.ms, 1e-6), abs(difference) > noise)
