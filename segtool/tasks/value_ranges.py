"""Fitting one range to a dataset, and choosing the range for a file."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset, Kind
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series
from segtool.images.values.levels import (
    BYTE,
    Levels,
    Range,
    enclosing,
    overall,
    typical,
    white_level,
)

HEADROOM = 1.0
_STRAYING = 0.25  # Of a range: how far outside it a picture's median may lie.

Choose = Callable[[ImageFile, Series], int | None]
"""Gives the one channel that counts, if not all do."""


def fit_input(draft: Draft, dataset: Dataset, choose: Choose | None = None) -> None:
    config = draft.config
    ranges = fit_ranges(dataset, False, config.input.ranges, config.train.input_bits, choose)
    draft.config = config.changed("input", ranges=ranges)


def fit_ranges(
    dataset: Dataset,
    of_targets: bool,
    given: dict[Any, list[float]],
    bits: int | None,
    choose: Choose | None = None,
) -> dict[Any, list[float]]:
    """One for each type of file in the dataset, unless it is `given` or set by `bits`."""
    kinds = dataset.targets if of_targets else dataset.inputs
    ranges = {"uint8": list(BYTE)} | ({"uint16": [0, (1 << bits) - 1]} if bits else {}) | given
    measured: dict[str, list[Levels | None]] = defaultdict(list)

    def measure(file: ImageFile, target: ImageFile | None, plane: int) -> bool:
        file = target if of_targets and target else file
        series = file.series_of(plane)
        if series.dtype not in ranges:
            measured[series.dtype].append(
                of_channel(file.levels(series), choose and choose(file, series))
            )
        return True

    if any(kind.dtype not in ranges for kind in kinds):
        dataset.sample(measure)
    ranges |= {dtype: list(enclosing(typical(group), dtype)) for dtype, group in measured.items()}
    present = {kind.dtype for kind in kinds}
    return {d: [*map(float, ends)] for d, ends in ranges.items() if d in present or d != "uint8"}


def of_channel(levels: list[Levels | None], channel: int | None) -> Levels | None:
    return overall(levels) if channel is None else levels[channel]


def fixed_range(config: Config, dtype: str) -> Range | None:
    """One that does not depend on the file's own values."""
    if dtype == "uint16" and config.train.input_bits:
        return Range(0, (1 << config.train.input_bits) - 1)
    return (stored_range(config.input.ranges, dtype) or BYTE) if dtype == "uint8" else None


def stored_range(ranges: dict[Any, list[float]], dtype: str) -> Range | None:
    return Range(*ranges[dtype]) if dtype in ranges else None


def input_range(config: Config, dtype: str, levels: Levels | None, dimmest: float | None) -> Range:
    """The dataset's, unless the file is plainly from another instrument.

    That is one of another type, one that spans less than `dimmest` of the range, or one whose bulk
    lies outside it. With no `dimmest`, only the type counts.
    """
    if fixed := fixed_range(config, dtype):
        return fixed
    if config.input.white_levels and dtype == "uint16":
        return white_level(levels)
    own, stored = enclosing(levels, dtype), stored_range(config.input.ranges, dtype)
    if stored is None or levels is None or dimmest is None:
        return stored or own
    if levels.high - levels.low < dimmest * stored.span:
        return own
    if -_STRAYING <= (levels.middle - stored.black) / stored.span <= 1 + _STRAYING:
        return stored
    return Range(own.black, own.black + max(own.span, stored.span))


def groups(channels: int, network: int) -> list[tuple[int, int]]:
    """The first channels go through the network together if they fill it, and the rest alone."""
    together = network if channels >= network else 1
    return [(0, together), *((channel, channel + 1) for channel in range(together, channels))]


def usual_channels(kinds: Counter[Kind]) -> int:
    """Three if there is any colour, as grey can be repeated. Otherwise the most common number."""
    counts = Counter[int]()
    for kind, planes in kinds.items():
        counts[kind.channels] += planes
    return max(counts) if counts.keys() == {1, 3} else counts.most_common(1)[0][0]
