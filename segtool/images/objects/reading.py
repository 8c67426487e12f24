"""A mask as numbered objects."""

from functools import reduce

import numpy as np
import scipy
import skimage

from segtool.errors import SegtoolError
from segtool.images.masks import blur
from segtool.images.masks.read import Mask

_MOST_PAINTS = 5


def objects_in(mask: Mask, ignore: int | str | None) -> tuple[np.ndarray, np.ndarray]:
    """int32 numbers, and which pixels are unlabelled.

    An object is a connected patch of one value or colour, other than 0 or black, with all that it
    encloses. So it may be numbered, painted or only outlined.
    """
    ignored = mask.marked(ignore)
    marks = (1 + (kinds := _kinds(mask))) * ~(ignored | (mask.numbers == 0))[kinds]
    labels = skimage.measure.label(mask.spread(marks.astype(np.int32), 0), connectivity=2).astype(
        np.int32
    )
    if _reaches_every_edge(labels):
        raise SegtoolError(
            f"{mask.path} has an object that reaches all four edges: the background must be 0, "
            "black or transparent"
        )
    gaps, count = scipy.ndimage.label(labels == 0)
    is_hole = np.ones(count + 1, bool)
    is_hole[np.r_[0, gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]] = False
    for number, box in enumerate(scipy.ndimage.find_objects(gaps) if is_hole.any() else (), 1):
        if is_hole[number]:
            around = tuple(slice(side.start - 1, side.stop + 1) for side in box)
            hole = gaps[around] == number
            if not np.ptp(beside := labels[around][scipy.ndimage.binary_dilation(hole) & ~hole]):
                labels[around][hole] = beside[0]
    return labels, mask.spread(ignored, True) & (labels == 0)


def _reaches_every_edge(labels: np.ndarray) -> bool:
    return bool(reduce(np.intersect1d, [labels[0], labels[-1], labels[:, 0], labels[:, -1]]).any())


def _kinds(mask: Mask) -> np.ndarray:
    """The mark that each stands for: itself, unless a few colours were smoothed or made a JPEG."""
    own = np.arange(len(looks := mask.looks))
    if (
        not len(looks)
        or looks.max() > 255
        or not blur.is_blurred(looks, table := blur.evidence(mask))
    ):
        return own
    true = np.array(blur.true_marks(looks, table))
    return own if len(true) > _MOST_PAINTS else true[blur.nearest_of(looks[true], looks)]
