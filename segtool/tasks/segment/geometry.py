"""What the shapes in the masks allow: the working size, the crops, the depth and the turns."""

import numpy as np

from segtool.config.draft import Draft
from segtool.images.masks.overlap import Confusion

_SMALLEST_SIDE = 160  # Of a shrunk picture.
_CROP, _BATCH, _LARGEST_BATCH = 128, 3, 32
_SITES = 200  # Along a side.
_ONE_SIDED, _STREAKED, _GRAINED = 0.8, 2.0, 1.5
_TURNS = {"upside down": 1, "mirrored": 2, "transposed": 4}
_LEAST_PAIRS, _FEW_EDGES, _FEWEST_SITES = 0.02, 200, 100
_DIRECTIONS = (1, 0), (0, 1), (1, 1), (1, -1)


def fit_to_shapes(
    draft: Draft, planes: list[np.ndarray], grains: np.ndarray, photographs: bool
) -> None:
    """`planes` are labels, and `grains` the sum of their `grain`."""
    draft.fit("masks", turns=safe_turns(planes, grains, photographs))
    if not draft.keeps("shrink"):
        draft.fit("model", shrink=fitting_shrink(planes, len(draft.config.masks.classes)))
    fit_crops(draft, [labels.shape for labels in planes])


def fit_crops(draft: Draft, sizes: list[tuple[int, int]], most: int = _CROP) -> None:
    longest = np.median(np.max(sizes, 1))
    side = max(int(longest) // draft.config.model.shrink, 4)
    draft.fit("train", crop=min(side, most))
    batch = round(_BATCH * (_CROP / draft.config.train.crop) ** 2)
    draft.fit("train", batch=min(max(batch, 2), _LARGEST_BATCH))
    # Such a network can lose its deepest stages, which would have a few pixels to work on.
    free = draft.config.model.smooth and not (draft.keeps("encoder") or draft.keeps("decoder"))
    while free and (arch := draft.config.model).grid > max(side // 4, 4):
        draft.fit("model", encoder=arch.encoder[:-1], decoder=arch.decoder[1:])


def fitting_shrink(planes: list[np.ndarray], classes: int) -> int:
    """A class loses overlap in step with its edges' length over its area, and with the shrink."""
    areas, edges = np.zeros((2, classes + 1))
    for labels in planes:
        areas += np.bincount(labels.ravel(), minlength=classes + 1)
        for before, after in (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1]):
            edge = before != after
            edges += np.bincount(np.r_[before[edge], after[edge]], minlength=classes + 1)
    present = np.flatnonzero(areas[1:]) + 1
    thinness = np.mean(edges[present] / areas[present])
    side = np.median([min(labels.shape) for labels in planes])
    limits = {2: 0.5, 4: 0.1, 8: 0.04, 16: 0.015}
    return max(
        [1, *(s for s, most in limits.items() if thinness < most and side >= s * _SMALLEST_SIDE)]
    )


def grain(pixels: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """(directions, classes): how much the picture changes that way, from each class's pixels."""
    step = 1 + max(labels.shape) // (2 * _SITES)
    rows, columns = (at * step for at in np.nonzero(labels[:-1:step, 1:-1:step]))
    here, sums = labels[rows, columns := columns + 1], []
    for down, across in _DIRECTIONS:
        there = rows + down, columns + across
        change = np.square(pixels[there] - pixels[rows, columns].astype(float)).sum(1)
        sums.append(np.bincount(here, change, classes + 1)[1:])
    return np.array(sums) * (np.bincount(here, minlength=classes + 1)[1:] >= _FEWEST_SITES)


def safe_turns(planes: list[np.ndarray], grains: np.ndarray, photographs: bool) -> list[int]:
    """The flips and rotations that leave the masks looking like masks of this kind.

    They do not if one class keeps to one side of another, as sky does of road; if a class is made
    of lines that run one way; or if the textures of two run opposite ways.
    """
    classes = grains.shape[1]
    down, across, slope, climb = (
        np.sum([_edges(labels, *step, classes) for labels in planes], 0) for step in _DIRECTIONS
    )
    if _differ(slope, climb) or _opposed(*grains[2:]):
        return [0]
    few = len(planes) < 4  # Then only a photograph is likely to have an up, and not by chance.
    upright = (photographs or not few) and _one_sided(planes, classes)
    handed = not few and _one_sided([labels.T for labels in planes], classes)
    barred = upright * _TURNS["upside down"] | handed * _TURNS["mirrored"]
    streaked = _differ(down, across) or _opposed(*grains[:2])
    barred |= (upright or handed or streaked) * _TURNS["transposed"]
    return [turn for turn in range(8) if not turn & barred]


def _edges(labels: np.ndarray, down: int, across: int, classes: int) -> np.ndarray:
    """How often each class gives way to another in that direction."""
    labels = labels[:, ::-1] if across < 0 else labels
    height, width = labels.shape
    before, after = labels[: height - down, : width - abs(across)], labels[down:, abs(across) :]
    edge = (before != after) & (before > 0) & (after > 0)
    return np.bincount(np.r_[before[edge], after[edge]], minlength=classes + 1)[1:]


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(
        (np.maximum(first, second) > _STREAKED * np.minimum(first, second) + _FEW_EDGES).any()
    )


def _opposed(first: np.ndarray, second: np.ndarray) -> bool:
    return bool((first > _GRAINED * second).any() and (second > _GRAINED * first).any())


def _one_sided(planes: list[np.ndarray], classes: int) -> bool:
    """Whether, in picture after picture, some class lies above another and seldom below it."""
    counts = np.zeros((len(planes), classes, classes))
    for pairs, labels in zip(counts, planes, strict=True):
        step = -(-max(labels.shape) // _SITES)
        labels = labels[::step, ::step]
        for gap in (max(len(labels) * eighths // 8, 1) for eighths in range(1, 7)):
            pairs += Confusion.of(labels[:-gap], labels[gap:], classes).counts
    above, below = counts, counts.transpose(0, 2, 1)
    both, lead = (above + below).sum(0), (above - below).sum(0)
    rarer = np.minimum.outer(*[both.sum(0)] * 2)
    votes = np.sign(above - below)
    steady = votes.sum(0) >= np.minimum(3.5 * np.sqrt(np.abs(votes).sum(0)), len(planes))
    return bool((steady & (lead > _ONE_SIDED * both) & (both > _LEAST_PAIRS * rarer)).any())
