"""Scoring masks. Labels count classes from 1, and 0 is unlabelled."""

from typing import NamedTuple

import numpy as np


class Confusion(NamedTuple):
    counts: np.ndarray
    """A row for each true class, and a column for each class found."""

    @classmethod
    def of(cls, truth: np.ndarray, found: np.ndarray, classes: int) -> "Confusion":
        side = classes + 1
        pairs = np.bincount((truth * np.uint16(side) + found).ravel(), minlength=side * side)
        return cls(pairs.reshape(side, side)[1:, 1:])

    @property
    def iou(self) -> np.ndarray:
        """NaN for a class that is neither there nor found."""
        hits = self.counts.diagonal()
        with np.errstate(invalid="ignore"):
            return np.asarray(hits / (self.counts.sum(0) + self.counts.sum(1) - hits))

    @property
    def dice(self) -> np.ndarray:
        return 2 * self.iou / (1 + self.iou)

    @property
    def means(self) -> dict[str, float]:
        """Over the classes that are there or were found."""
        if not self.counts.any():
            return dict.fromkeys(("iou", "dice", "accuracy"), 0.0)
        return {
            "iou": float(np.nanmean(self.iou)),
            "dice": float(np.nanmean(self.dice)),
            "accuracy": float(self.counts.trace() / self.counts.sum()),
        }
