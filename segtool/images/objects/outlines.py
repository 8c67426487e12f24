"""Objects' outlines: drawn on a picture, and as ImageJ's regions of interest."""

from collections.abc import Iterator

import numpy as np
import scipy
import skimage

from segtool.images.objects.separating import rims

_YELLOW = 255, 230, 0


def outlined(shown: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """RGB bytes, from (H, W, C) ones. A light line beside a dark one shows on any colour."""
    out, rim = shown[..., np.arange(3) % shown.shape[2]], rims(labels)
    out[rims(labels == 0)] = 0
    out[rim] = _YELLOW
    return out


def rois(labels: np.ndarray, plane: int, at: dict[str, int]) -> Iterator[tuple[str, bytes]]:
    """Each object's name and its .roi file. The `plane` is numbered from 1, or 0 if alone. In a
    hyperstack, ImageJ would count the channels too, so it goes by its place `at` T and Z."""
    from roifile import ROI_TYPE, ImagejRoi  # Seldom needed.

    for number, box in enumerate(scipy.ndimage.find_objects(labels), 1):
        points = max(
            skimage.measure.find_contours(np.pad(labels[box] == number, 1), 0.5, "high"), key=len
        )[:-1]
        turns = np.diff(points, 2, 0, points[-1:], points[:1]).any(1)
        # ImageJ counts from a pixel's corner.
        points = points[turns, ::-1] + [box[1].start - 0.5, box[0].start - 0.5]
        name = f"{plane:04}-{number:04}" if plane else f"{number:04}"
        roi = ImagejRoi.frompoints(points, name=name)
        roi.roitype, roi.position = ROI_TYPE.POLYGON, 0 if at else plane
        roi.t_position, roi.z_position = (at.get(axis, -1) + 1 for axis in "TZ")
        yield name, roi.tobytes()
