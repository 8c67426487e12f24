"""Masks whose edges were smoothed, or that went through JPEG: telling them, and undoing that."""

import numpy as np

from segtool.errors import SegtoolError
from segtool.images.masks.read import Mask

PIXELS, FLAT, BETWEEN, ALONE = COLUMNS = range(4)
"""The columns of `evidence`."""

_NUMBERS = 64  # Whole values that span no more than this are class numbers, and never blends.
_NEAR, _SAME = 1 / 8, 1 / 40  # Of the span.
_LEAST_FLAT, _SURELY_FLAT = 0.05, 0.5
_FEWEST_STRAYS = 3
_MOST_UNCLEAR = 0.02


def evidence(mask: Mask) -> np.ndarray:
    """For each mark, its pixels; those amid eight alike; those that lie between two other marks;
    and those with too few alike around them to be part of a line."""
    count, places = len(mask.looks), mask.places
    table = np.zeros((count, len(COLUMNS)))
    table[:, PIXELS] = table[:, FLAT] = mask.counts
    if not count or _are_numbers(mask.looks):
        return table
    middle, alike = places[1:-1, 1:-1], places[:, 1:] == places[:, :-1]
    alike = alike[:, 1:] & alike[:, :-1]
    flat = alike[2:] & alike[1:-1] & alike[:-2]
    flat &= (middle == places[2:, 1:-1]) & (middle == places[:-2, 1:-1])
    rows, columns = (at + 1 for at in np.nonzero(~flat))
    light = np.append(mask.looks @ [2, 4, 1], np.nan)
    marks, sloping = places[rows, columns], np.zeros(len(rows), bool)
    company = np.zeros(len(rows), int)
    for down, across in (0, 1), (1, 0), (1, 1), (1, -1):
        before, after = (places[rows + i * down, columns + i * across] for i in (-1, 1))
        company += np.sum([before == marks, after == marks], 0)
        if not (down and across):
            sloping |= (light[marks] - light[before]) * (light[after] - light[marks]) > 0
    table[:, ALONE] = np.bincount(marks[company < 2], minlength=count + 1)[:count]
    table[:, FLAT] = np.bincount(middle[flat], minlength=count + 1)[:count]
    table[:, BETWEEN] = np.bincount(marks[sloping], minlength=count + 1)[:count]
    return table


def is_blurred(looks: np.ndarray, table: np.ndarray) -> bool:
    """Whether several marks only ever lie between others, or ring around a far commoner one."""
    if len(looks) < 2 + _FEWEST_STRAYS or _are_numbers(looks):
        return False
    pixels, flat, between, alone = table.T
    strays = np.zeros(len(looks), bool)
    for common in pixels.argsort()[-8:]:
        near = _distances(looks, looks[common]) < _NEAR * _span(looks)
        strays |= near & (4 * pixels < pixels[common]) & (alone > pixels / 2)
    strays = (strays | (between > pixels / 2)) & (flat < _LEAST_FLAT * pixels)
    return bool(strays.sum() >= _FEWEST_STRAYS)


def true_marks(looks: np.ndarray, table: np.ndarray) -> list[int]:
    """Those that a blurred mask had before: the ones that fill areas."""
    pixels, flat, *_ = table.T
    span, order = _span(looks), (-pixels).argsort(kind="stable")
    found = [int(order[0])]
    for mark in order[((flat >= _LEAST_FLAT * pixels) & (flat >= 9))[order]]:
        sure = flat[mark] >= max(_SURELY_FLAT * pixels[mark], 1e-4 * pixels.sum())
        if _distances(looks[found], looks[mark]).min() > span * (_SAME if sure else _NEAR):
            found.append(int(mark))
    if len(found) == 1:  # Thin lines fill no area, and only their middles reach their own colour.
        distances = _distances(looks, looks[found[0]])
        found.append(int(np.where(distances > 0.9 * distances.max(), pixels, 0).argmax()))
    return found


def nearest_of(choices: np.ndarray, looks: np.ndarray) -> np.ndarray:
    """For each of `looks`."""
    return np.asarray(np.argmin([np.linalg.norm(looks - each, axis=1) for each in choices], 0))


def snapped(mask: Mask, looks: np.ndarray) -> np.ndarray:
    """(height, width): the nearest of `looks`, counted from 1, or 0 where that is not clear."""
    nearest = nearest_of(looks, mask.looks)
    labels = mask.spread((nearest + 1).astype(np.uint8), 0)
    gap = _distances(mask.looks, looks[nearest]) / _span(looks)
    unclear = _areas(mask.spread(gap > 2 * _NEAR, False), 5)
    if len(looks) > 2:  # A blend of two may look like a third, which is then not to be seen nearby.
        close = mask.spread(gap < _NEAR, False)
        for label in np.unique(nearest) + 1:
            here = labels == label
            labels[here & ~_grown(_areas(here & close, 3), 4)] = 0
    smaller = mask.counts.sum() - np.bincount(nearest, mask.counts).max()
    if unclear.sum() > _MOST_UNCLEAR * smaller:
        mark = int(np.bincount(mask.places[unclear]).argmax())
        raise SegtoolError(
            f"{mask.path} has areas of {mask.describe(mark)} or so, which is no class and too wide "
            "for an edge: save the mask with flat values and hard edges, as PNG"
        )
    return labels


def _are_numbers(looks: np.ndarray) -> bool:
    return _span(looks) <= _NUMBERS and not (looks % 1).any()


def _span(looks: np.ndarray) -> float:
    return float(np.ptp(looks, axis=0).max())


def _distances(looks: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(looks - other).max(-1))


def _areas(where: np.ndarray, side: int) -> np.ndarray:
    """The middles of the squares that lie wholly within it."""
    return ~_grown(~where, side // 2)


def _grown(where: np.ndarray, by: int) -> np.ndarray:
    from scipy import ndimage  # Slow to import, and seldom needed.

    return np.asarray(ndimage.maximum_filter(where, 2 * by + 1))
