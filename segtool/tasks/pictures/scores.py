"""Scoring pictures against their truth, and showing such figures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from segtool.errors import SegtoolError, remark
from segtool.images.formats.read import ImageFile
from segtool.images.values.metrics import Tally
from segtool.tables import Line, plain, table
from segtool.tasks.head import Predicted, Scorer, Shown

COLUMNS = {
    "psnr": ("PSNR dB", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "bits_per_pixel": ("bits/pixel", ".1f"),
    "noise_before": ("noise before", ".3g"),
    "noise_after": ("after", ".3g"),
}
_FOOTNOTES = {
    "bits_per_pixel": (
        "Bits are those of the model's code, as `encode` stores it. Raw 8-bit RGB takes 24."
    ),
    "noise_before": (
        "Noise is sigma in the file's own units. It cannot show lost detail: --compare can."
    ),
    "": "Scoring this model needs its targets: see `segtool evaluate --help`.",
}


@dataclass(frozen=True)
class Score:
    name: str
    psnr: float
    ssim: float
    bits_per_pixel: float | None
    """Of the code from which those are reached, switches included."""


@dataclass(frozen=True)
class Evaluation:
    mean: dict[str, float]
    images: list[Score]
    """Worst first."""

    def show(self) -> Shown:
        rows = table("picture", *(COLUMNS[key][0] for key in self.mean))
        for score in self.images:
            rows.add_row(plain(score.name), *cells(vars(score), self.mean))
        rows.add_row(f"mean of {len(self.images):,}", *cells(self.mean, self.mean), style="bold")
        yield rows
        yield from footnotes([*self.mean])


class PictureScorer(Scorer):
    def __init__(self) -> None:
        self._scores: list[Score] = []

    def add(self, name: str, predicted: Predicted, truth: ImageFile | None) -> None:
        tally, truths = Tally(predicted.device), truth or predicted.file
        for number, (plane, result, _) in enumerate(predicted.planes):
            right, series = truth.read(number) if truth else plane.picture, truths.series_of(number)
            if right.channels != result.channels and min(right.channels, result.channels) > 1:
                raise SegtoolError(
                    f"{truths.path} has {right.channels} channels, not {result.channels}"
                )
            theirs = ours = truths.range(series)
            made = plane.conversion.dtype if plane.conversion.foreign else plane.series.dtype
            if series.dtype != made:  # The two are in different units.
                ours = plane.conversion.result_range(predicted.file.range(plane.series))
            predicted.in_turn(tally.add, result, right, ours, theirs)
        if quality := tally.quality:
            self._scores.append(Score(name, *quality, predicted.bits_per_pixel))
        else:
            remark(f"{truths.path} holds no data, so it has no score")

    def summary(self) -> Evaluation | None:
        if not (scores := sorted(self._scores, key=lambda score: score.psnr)):
            return None
        keys = [key for key in COLUMNS if vars(scores[0]).get(key) is not None]
        return Evaluation(means_of(scores, keys), scores)


def means_of(rows: Sequence[object], keys: list[str]) -> dict[str, float]:
    """Over those that have such a figure."""
    columns = {key: [vars(row)[key] for row in rows] for key in keys}
    return {key: fmean(x for x in column if x is not None) for key, column in columns.items()}


def cells(figures: Mapping[str, float | None], keys: Iterable[str]) -> list[str]:
    return ["" if figures[key] is None else format(figures[key], COLUMNS[key][1]) for key in keys]


def footnotes(keys: list[str]) -> list[Line]:
    return [Line(_FOOTNOTES[key], "dim") for key in keys or [""] if key in _FOOTNOTES]
