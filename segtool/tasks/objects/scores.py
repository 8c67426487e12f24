"""Scoring found objects against masks, beside those that a threshold finds."""

import math
from dataclasses import dataclass

import numpy as np

from segtool.config.tables import Config
from segtool.errors import remark
from segtool.images.formats.read import ImageFile
from segtool.images.masks.read import read_mask
from segtool.images.objects.matching import Matches
from segtool.images.objects.reading import objects_in
from segtool.images.objects.separating import diameters
from segtool.tables import Line, plain, table
from segtool.tasks.head import Plane, Predicted, Scorer, Shown

_WORST = 5


@dataclass(frozen=True)
class ObjectScore:
    name: str
    true: int
    found: int
    f1_50: float
    f1_75: float
    average_precision_50: float
    average_precision_75: float
    count_error: float
    area_error: float
    """Of the median."""
    merges: int
    splits: int

    @classmethod
    def of(cls, name: str, m: Matches) -> "ObjectScore":
        counts, errors = (len(m.true_areas), len(m.found_areas)), (m.count_error, m.area_error)
        (f1_50, f1_75), (ap_50, ap_75) = m.f1, m.average_precision
        return cls(name, *counts, f1_50, f1_75, ap_50, ap_75, *errors, m.merges, m.splits)

    @property
    def cells(self) -> dict[str, str]:
        return {
            "F1 at IoU 0.5": f"{self.f1_50:.3f}",
            "F1 at IoU 0.75": f"{self.f1_75:.3f}",
            "average precision at 0.5": f"{self.average_precision_50:.3f}",
            "average precision at 0.75": f"{self.average_precision_75:.3f}",
            f"objects, for {self.true:,} true": f"{self.found:,}",
            "error in the count": _signed(self.count_error),
            "error in the median area": _signed(self.area_error),
            "merges": f"{self.merges:,}",
            "splits": f"{self.splits:,}",
        }


@dataclass(frozen=True)
class ObjectEvaluation:
    total: ObjectScore
    """Of all objects together."""
    threshold: ObjectScore
    images: list[ObjectScore]
    """Worst first."""

    def show(self) -> Shown:
        rows = table("", self.total.name, self.threshold.name)
        for (name, ours), theirs in zip(
            self.total.cells.items(), self.threshold.cells.values(), strict=True
        ):
            rows.add_row(name, ours, theirs)
        yield rows
        if len(self.images) > 1:
            yield Line()
            rows = table("worst pictures", "F1", "true", "found")
            for each in self.images[:_WORST]:
                rows.add_row(
                    plain(each.name), f"{each.f1_50:.3f}", f"{each.true:,}", f"{each.found:,}"
                )
            yield rows


class ObjectScorer(Scorer):
    def __init__(self, config: Config) -> None:
        self._config, self._ours, self._theirs = config, dict[str, Matches](), list[Matches]()

    def add(self, name: str, predicted: Predicted, truth: ImageFile | None) -> None:
        """In a stack, a plane whose mask has no object counts as not done."""
        assert truth is not None
        ours, theirs = [], []
        for number, (plane, found, _) in enumerate(predicted.planes):
            right, unknown = objects_in(read_mask(truth, number), self._config.masks.ignore)
            if right.any() or (len(truth) == 1 and not unknown.all()):
                ours.append(matches := Matches.of(right, found, ~unknown))
                if len(matches.found_areas) < found.max():
                    remark("objects that lie where the masks are unlabelled do not count as false")
                theirs.append(Matches.of(right, self._simply(plane, right, matches), ~unknown))
        if ours:
            self._ours[name] = Matches.joined(ours)
            self._theirs += theirs

    def summary(self) -> ObjectEvaluation | None:
        if not self._ours:
            return None
        return ObjectEvaluation(
            ObjectScore.of("model", Matches.joined(self._ours.values())),
            ObjectScore.of("Otsu + watershed", Matches.joined(self._theirs)),
            sorted((ObjectScore.of(*each) for each in self._ours.items()), key=lambda s: s.f1_50),
        )

    def _simply(self, plane: Plane, right: np.ndarray, matches: Matches) -> np.ndarray:
        """It is told the true objects' size, and whether they are dark."""
        from segtool.images.objects.threshold import by_threshold  # Slow to import.

        values, diameter, dark = (
            plane.source.of(plane.pixels).mean(2),
            self._config.objects.diameter,
            False,
        )
        if len(matches.true_areas):
            diameter = float(np.median(diameters(matches.true_areas)))
            dark = values[right > 0].mean() < values.mean()
        return by_threshold(values, diameter, dark)


def _signed(share: float) -> str:
    return "" if math.isnan(share) else f"{share:+.1%}"
