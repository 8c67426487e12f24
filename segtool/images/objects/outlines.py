"""Objects' outlines: drawn on a picture, and as ImageJ's regions of interest."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from segtool.images.objects.separating import rims

_YELLOW = 255, 230, 0


def outlined(shown: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """RGB bytes, from (H, W, C) ones. A light line beside a dark one shows on any colour."""
    out, rim = shown[..., np.arange(3) % shown.shape[2]], rims(labels)
    out[rims(labels == 0)] = 0
    out[rim] = _YELLOW
    return out


def rois(labels: np.ndarray, plane: int | None) -> Iterator[tuple[str, bytes]]:
    """Each object's name and its .roi file. The `plane` of a stack is numbered from 1."""
    from roifile import ROI_TYPE, ImagejRoi  # Seldom needed.

    for number, box in enumerate(ndimage.find_objects(labels), 1):
        points = max(find_contours(np.pad(labels[box] == number, 1), 0.5, "high"), key=len)[:-1]
        turns = np.diff(points, 2, 0, points[-1:], points[:1]).any(1)
        # ImageJ counts from a pixel's corner.
        points = points[turns, ::-1] + [box[1].start - 0.5, box[0].start - 0.5]
        name = f"{plane:04}-{number:04}" if plane else f"{number:04}"
        roi = ImagejRoi.frompoints(points, name=name)
        roi.roitype, roi.position = ROI_TYPE.POLYGON, plane or 0
        yield name, roi.tobytes()
