"""Scoring a segmenter against masks."""

import math
from dataclasses import dataclass

import numpy as np

from segtool.config.tables import MasksConfig
from segtool.images.formats.read import ImageFile
from segtool.images.masks.overlap import Confusion
from segtool.images.masks.read import read_mask
from segtool.tables import Line, plain, table
from segtool.tasks.head import Predicted, Scorer, Shown
from segtool.tasks.segment.classes import labels_of

_WORST, _WIDEST_MATRIX = 5, 16


@dataclass(frozen=True)
class ClassScore:
    name: str
    value: int | None
    colour: str | None
    pixels: int
    iou: float
    """NaN for a class that is neither in the masks nor found."""
    dice: float


@dataclass(frozen=True)
class PictureScore:
    name: str
    iou: float
    dice: float
    accuracy: float


@dataclass(frozen=True)
class MaskEvaluation:
    mean: dict[str, float]
    classes: list[ClassScore]
    confusion: list[list[int]]
    images: list[PictureScore]
    """Worst first."""

    def show(self) -> Shown:
        total = sum(each.pixels for each in self.classes)
        rows = table("class", "share", "IoU", "Dice")
        for each in self.classes:
            shares = each.pixels / total, each.iou, each.dice
            rows.add_row(plain(each.name), *map(_percent, shares))
        rows.add_row(
            "mean", "", _percent(self.mean["iou"]), _percent(self.mean["dice"]), style="bold"
        )
        yield rows
        yield Line(
            f"Accuracy {_percent(self.mean['accuracy'])}, over {total:,} labelled pixels in "
            f"{len(self.images):,} file{'s' * (len(self.images) > 1)}."
        )
        yield Line()
        yield from self._show_confusion()
        if len(self.images) > 1:
            yield Line()
            rows = table("worst pictures", "mIoU", "accuracy")
            for score in self.images[:_WORST]:
                rows.add_row(plain(score.name), _percent(score.iou), _percent(score.accuracy))
            yield rows

    def _show_confusion(self) -> Shown:
        names = [plain(each.name) for each in self.classes]
        if len(names) > _WIDEST_MATRIX:
            yield Line("The confusion matrix is too wide to show: --json has it.", "dim")
            return
        width = max(3, 56 // len(names) - 1)
        rows = table("% found as", *(name[:width] for name in names))
        for name, counts in zip(names, self.confusion, strict=True):
            rows.add_row(name, *(f"{100 * n / sum(counts):.0f}" if n else "" for n in counts))
        yield rows


class MaskScorer(Scorer):
    """All but each picture's own scores come from one confusion matrix of every labelled pixel."""

    def __init__(self, masks: MasksConfig) -> None:
        self._masks, self._scores = masks, list[PictureScore]()
        self._counts = np.zeros((len(masks.classes),) * 2, int)

    def add(self, name: str, predicted: Predicted, truth: ImageFile | None) -> None:
        assert truth is not None
        counts = np.zeros_like(self._counts)
        for number, (_, found, _) in enumerate(predicted.planes):
            right = labels_of(read_mask(truth, number), self._masks)
            counts += Confusion.of(right, found.labels, len(counts)).counts
        if counts.any():
            self._scores.append(PictureScore(name, **Confusion(counts).means))
            self._counts += counts

    def summary(self) -> MaskEvaluation | None:
        if not self._scores:
            return None
        whole = Confusion(self._counts)
        columns = (column.tolist() for column in (whole.counts.sum(1), whole.iou, whole.dice))
        classes = [
            ClassScore(each.name, each.value, each.colour, *row)
            for each, *row in zip(self._masks.classes, *columns, strict=True)
        ]
        worst_first = sorted(self._scores, key=lambda score: score.iou)
        return MaskEvaluation(whole.means, classes, whole.counts.tolist(), worst_first)


def _percent(share: float) -> str:
    return "" if math.isnan(share) else f"{share:.1%}"
