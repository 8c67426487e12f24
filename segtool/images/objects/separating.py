"""Between numbered objects and two maps: how likely a pixel is inside one, and how deep."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import scipy
import skimage
import torch

from segtool.config.fitted import Thresholds

_TILE, _MARGIN, _ROWS_AT_ONCE, _MOST_THREADS = 2048, 256, 256, 4
_RISE = 0.1  # A seed must rise this far above its threshold, or it is a ripple.


def rims(labels: np.ndarray) -> np.ndarray:
    """The objects' pixels that lie beside another number. The picture's edge is no rim."""
    rim = np.zeros(labels.shape, bool)
    for a, b in (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]):
        differ = labels[a] != labels[b]
        rim[a] |= differ
        rim[b] |= differ
    return rim & (labels > 0)


def depths(labels: np.ndarray) -> np.ndarray:
    """Each pixel's distance from its object's outline, as a share of that object's greatest."""
    inside, out = labels > 0, np.zeros(labels.shape, np.float32)
    distances = scipy.ndimage.distance_transform_edt(~rims(labels))[inside] + 0.5
    greatest = np.zeros(labels.max() + 1)
    np.maximum.at(greatest, labels[inside], distances)
    out[inside] = distances / greatest[labels[inside]]
    return out


def separated(inside: np.ndarray, depth: np.ndarray, limits: Thresholds) -> np.ndarray:
    """int32 numbers from 1, in reading order. `depth` runs from 0 to 255.

    A lump is a connected patch of `inside`. One with several seeds is shared out among them, tile
    by tile. All have their numbers before that, so tiles leave no seam.
    """
    cores, count = scipy.ndimage.label((depth > round(255 * limits.seed)) & inside)
    is_seed = _holding(cores, count, depth > round(255 * (limits.seed + _RISE)))
    labels, count = scipy.ndimage.label(inside)
    homes = np.zeros(len(is_seed), np.int32)
    for rows, lumps in zip(_strips(cores), _strips(labels), strict=True):
        homes[rows[rows > 0]] = lumps[rows > 0]
    seeds = np.bincount(homes[is_seed], minlength=count + 1)
    kept = (seeds > 0) | _holding(labels, count, depth > round(255 * limits.lone))
    # Each lump's numbers follow those of the lump before.
    firsts = np.cumsum(sizes := np.maximum(seeds, 1) * kept) - sizes + 1
    order = np.flatnonzero(is_seed)[homes[is_seed].argsort(kind="stable")]
    numbers = np.zeros(len(is_seed), np.int32)
    numbers[order] = (
        firsts[homes[order]] + np.arange(len(order)) - (seeds.cumsum() - seeds)[homes[order]]
    )
    _renumber(labels, np.where(seeds > 1, -(unreached := int(sizes.sum()) + 1), firsts * kept))
    _renumber(cores, numbers)

    def share_out(starts: tuple[int, ...]) -> None:
        """The numbers stay negative, so that no tile depends on whether another is done."""
        seen = tuple(slice(max(start - _MARGIN, 0), start + _TILE + _MARGIN) for start in starts)
        own = tuple(slice(at := min(start, _MARGIN), at + _TILE) for start in starts)
        if (shared := labels[seen] < 0)[own].any():
            grown = _grown(cores[seen] * shared, shared, depth[seen])[own]
            np.negative(grown, out=labels[seen][own], where=grown > 0)

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as threads:
        list(threads.map(share_out, product(*(range(0, n, _TILE) for n in labels.shape))))
    np.abs(labels, out=labels)
    labels[labels == unreached] = 0
    return without_specks(labels, limits.least_area)


def _grown(seeds: np.ndarray, within: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """A watershed. It is slow, so it gets only the seeds' edges."""
    open_ = within & ((seeds == 0) | rims(seeds))
    return np.where(open_, skimage.segmentation.watershed(~depth, seeds * open_, mask=open_), seeds)


def _holding(labels: np.ndarray, count: int, some: np.ndarray) -> np.ndarray:
    """For each number, whether it has one of those pixels. Zero has none."""
    found = np.zeros(count + 1, bool)
    for rows, marks in zip(_strips(labels), _strips(some), strict=True):
        found[rows[marks]] = True
    found[0] = False
    return found


def _renumber(labels: np.ndarray, numbers: np.ndarray) -> None:
    numbers = numbers.astype(labels.dtype)
    for rows in _strips(labels):
        rows[...] = numbers.take(rows)


def without_specks(labels: np.ndarray, least_area: int) -> np.ndarray:
    """In place, and numbered without gaps."""
    kept = areas_of(labels) >= least_area
    _renumber(labels, np.insert(kept.cumsum() * kept, 0, 0))
    return labels


def areas_of(labels: np.ndarray) -> np.ndarray:
    """Of objects 1, 2 and so on."""
    count = int(labels.max()) + 1
    return np.asarray(sum(np.bincount(rows.ravel(), minlength=count) for rows in _strips(labels)))[
        1:
    ]


def diameters(areas: np.ndarray) -> np.ndarray:
    """Of discs."""
    return np.asarray(np.sqrt(4 / np.pi * areas))


def bulk_diameter(areas: np.ndarray) -> float:
    """A median in which each object weighs as its own, so that fragments count little."""
    sizes = np.sort(diameters(np.append(areas, 0)))
    return float(sizes[sizes.cumsum().searchsorted(sizes.sum() / 2)])


def _strips(labels: np.ndarray) -> list[np.ndarray]:
    """NumPy would copy all of an index to 64 bits."""
    return [labels[top : top + _ROWS_AT_ONCE] for top in range(0, len(labels), _ROWS_AT_ONCE)]
