"""A plane with its labels, whose random crops always hold some."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from segtool.data.example import Example
from segtool.images.picture import stored_as


@dataclass(eq=False)
class LabelledExample(Example):
    """Its target is each pixel's class, counted from 1, or 0 where it has none."""

    counts: np.ndarray
    """Of each class's pixels in the whole plane."""
    anchors: np.ndarray
    """The row, column and label of some labelled pixels."""

    @property
    def centre(self) -> tuple[int, int]:
        if not len(places := self.anchors[:, :2]):
            return super().centre
        return tuple(places[np.square(places - np.median(places, 0)).sum(1).argmin()].tolist())

    def crop(self, rows: slice, columns: slice) -> Self:
        part = super().crop(rows, columns)
        moved = self.anchors - np.array([rows.start or 0, columns.start or 0, 0], np.int32)
        down, across = moved.view(np.uint32).T[:2]
        part.anchors = moved[(down < part.size[0]) & (across < part.size[1])]
        return part

    def random_corner(self, side: int, rng: np.random.Generator) -> tuple[int, int]:
        if not len(self.anchors):
            return super().random_corner(side, rng)
        anchor = self.anchors[int(rng.random() * len(self.anchors))]
        top, left = (
            max(min(int(at) - int(rng.random() * side), length - side), 0)
            for at, length in zip(anchor, self.size, strict=False)
        )
        return top, left


def reduced(pixels: np.ndarray, labels: np.ndarray, by: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's mean, and its middle's label."""
    if by == 1:
        return pixels, labels
    starts = [np.arange(0, length, by) for length in labels.shape]
    kind, sums = np.result_type(pixels, np.float32), pixels
    for axis, length in enumerate(labels.shape):
        sums = np.add.reduceat(sums, starts[axis], axis, kind)
        sums /= np.expand_dims(np.diff(starts[axis], append=length), (1 - axis, 2))
        labels = labels.take(starts[axis] + by // 2, axis, mode="clip")
    return stored_as(sums, pixels.dtype), labels


def anchors(labels: np.ndarray) -> np.ndarray:
    """Of each class, about the square root of its pixels."""
    rng, flat, parts = np.random.default_rng(0), labels.ravel(), []
    for label in np.flatnonzero(np.bincount(flat)[1:]) + 1:
        places = np.flatnonzero(flat == label)
        parts.append(rng.choice(places, math.isqrt(len(places))))
    places = np.concatenate(parts)
    return np.column_stack([*np.unravel_index(places, labels.shape), flat[places]]).astype(np.int32)
