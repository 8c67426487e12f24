"""How found objects match the true ones."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from segtool.images.objects.separating import areas_of

OVERLAPS = 0.5, 0.75


class Matches(NamedTuple):
    true_areas: np.ndarray
    found_areas: np.ndarray
    hits: np.ndarray
    """Pairs whose IoU is above each of OVERLAPS. An object can be in only one."""
    merges: int
    """Found objects that hold most of several true ones."""
    splits: int
    """True objects that hold most of several found ones."""

    @classmethod
    def of(cls, truth: np.ndarray, found: np.ndarray, known: np.ndarray | None = None) -> "Matches":
        """A found object that lies mostly outside what is `known` does not count."""
        true_areas, found_areas = areas_of(truth), areas_of(found)
        counts = found_areas > 0
        if known is not None:
            counts &= 2 * np.bincount(found[known], minlength=len(counts) + 1)[1:] > found_areas
        both, width = (truth > 0) & (found > 0), len(found_areas) + 1
        keys, shared = np.unique(
            truth[both].astype(np.int64) * width + found[both], return_counts=True
        )
        true, ours = keys // width - 1, keys % width - 1
        overlaps = shared / (true_areas[true] + found_areas[ours] - shared)
        merged, split = ours[2 * shared > true_areas[true]], true[2 * shared > found_areas[ours]]
        hits = np.array([np.count_nonzero(overlaps > least) for least in OVERLAPS])
        merges, splits = (int(np.count_nonzero(np.bincount(each) > 1)) for each in (merged, split))
        return cls(true_areas[true_areas > 0], found_areas[counts], hits, merges, splits)

    @classmethod
    def joined(cls, parts: Iterable["Matches"]) -> "Matches":
        true, found, hits, merges, splits = zip(*parts, strict=True)
        return cls(
            np.concatenate(true), np.concatenate(found), np.sum(hits, 0), sum(merges), sum(splits)
        )

    @property
    def f1(self) -> list[float]:
        """At each of OVERLAPS. Finding none where there are none is right."""
        both = len(self.true_areas) + len(self.found_areas)
        return [2 * hits / both if both else 1.0 for hits in self.hits.tolist()]

    @property
    def average_precision(self) -> list[float]:
        """As the field uses the term: hits over hits, misses and false objects."""
        return [f1 / (2 - f1) for f1 in self.f1]

    @property
    def count_error(self) -> float:
        return (
            len(self.found_areas) / len(self.true_areas) - 1 if len(self.true_areas) else math.nan
        )

    @property
    def area_error(self) -> float:
        """Of the median."""
        if not (len(self.found_areas) and len(self.true_areas)):
            return math.nan
        return float(np.median(self.found_areas) / np.median(self.true_areas) - 1)
