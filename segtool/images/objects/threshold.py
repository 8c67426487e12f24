"""The classic way, for comparison: Otsu's threshold, and a watershed on the distance from it."""

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from segtool.images.objects.separating import without_specks


def by_threshold(values: np.ndarray, diameter: float, dark: bool) -> np.ndarray:
    """Of objects of about that diameter, which may be `dark` on a light ground."""
    smooth = ndimage.gaussian_filter(values.astype(np.float32), diameter / 20)
    inside = ndimage.binary_fill_holes((smooth > threshold_otsu(smooth)) != dark)
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), diameter / 20)
    peaks = peak_local_max(distance * inside, max(round(diameter / 3), 1), 0, exclude_border=False)
    seeds = np.zeros(inside.shape, np.int32)
    seeds[*peaks.T] = 1 + np.arange(len(peaks))
    return without_specks(watershed(-distance, seeds, mask=inside), max(round(diameter**2 / 20), 1))
