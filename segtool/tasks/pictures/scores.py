"""Scoring pictures against their truth, and showing such figures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from segtool.errors import SegtoolError, remark
from segtool.images.formats.read import ImageFile
from segtool.images.other_formats import Sizes
from segtool.images.values.metrics import Tally
from segtool.tables import Line, plain, table
from segtool.tasks.head import Predicted, Scorer, Shown
from segtool.tasks.rates import formats_in, rate_cells, rate_notes, rate_text

COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "psnr": ("PSNR dB", "{:.2f}".format),
    "ssim": ("SSIM", "{:.4f}".format),
    "bits_per_pixel": ("bits/pixel", rate_text),
    "noise_before": ("noise before", "{:.3g}".format),
    "noise_after": ("after", "{:.3g}".format),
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
    other_formats: Sizes


@dataclass(frozen=True)
class Evaluation:
    mean: dict[str, float]
    images: list[Score]
    """Worst first."""
    other_formats: Sizes
    """Their mean bits per pixel, where they could do every picture."""

    def show(self) -> Shown:
        names = [*self.other_formats]
        rows = table("picture", *(COLUMNS[key][0] for key in self.mean), *names)
        for score in self.images:
            others = rate_cells(score.other_formats, names)
            rows.add_row(plain(score.name), *cells(vars(score), self.mean), *others)
        means = *cells(self.mean, self.mean), *rate_cells(self.other_formats, names)
        rows.add_row(f"mean of {len(self.images):,}", *means, style="bold")
        yield rows
        yield from footnotes([*self.mean])
        yield from rate_notes([score.other_formats for score in self.images])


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
            self._scores.append(Score(name, *quality, *predicted.rates()))
        else:
            remark(f"{truths.path} holds no data, so it has no score")

    def summary(self) -> Evaluation | None:
        if not (scores := sorted(self._scores, key=lambda score: score.psnr)):
            return None
        keys = [key for key in COLUMNS if vars(scores[0]).get(key) is not None]
        others: Sizes = {}
        for name in formats_in(score.other_formats for score in scores):
            known = [bits for score in scores if (bits := score.other_formats.get(name))]
            others[name] = fmean(known) if len(known) == len(scores) else None
        return Evaluation(means_of(scores, keys), scores, others)


def means_of(rows: Sequence[object], keys: list[str]) -> dict[str, float]:
    """Over those that have such a figure."""
    columns = {key: [vars(row)[key] for row in rows] for key in keys}
    return {key: fmean(x for x in column if x is not None) for key, column in columns.items()}


def cells(figures: Mapping[str, float | None], keys: Iterable[str]) -> list[str]:
    return ["" if (figure := figures[key]) is None else COLUMNS[key][1](figure) for key in keys]


def footnotes(keys: list[str]) -> list[Line]:
    return [Line(_FOOTNOTES[key], "dim") for key in keys or [""] if key in _FOOTNOTES]
