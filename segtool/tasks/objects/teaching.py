"""What a mask teaches about each pixel, even if it marks only a few of the objects."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from segtool.images.objects.separating import depths, rims

UNKNOWN, BACKGROUND, SHALLOW, INSIDE = range(4)
"""A pixel's code. A SHALLOW one is at no depth, but may be inside a neighbour. From INSIDE to 255,
the code is the depth."""
MEANINGS = np.array(
    [[0, 0, 0], [0, 0, 1], [0, 0, 0.5], *([1, d, 1] for d in np.linspace(0, 1, 256 - INSIDE))], "f4"
)
"""For each code: inside, depth, and how much of those is known."""

_RING = 0.35  # Of a diameter.
_PLAINLY_GROUND, _GROUND, _MOST_CONFUSED = 0.12, 0.4, 0.05
_BINS, _MOST_SITES = 6, 1 << 16


def codes_of(labels: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    codes = np.where(labels > 0, INSIDE + (255 - INSIDE) * depths(labels), BACKGROUND)
    codes[unknown] = UNKNOWN
    codes[unknown & rims(labels == 0)] = SHALLOW
    return np.asarray(codes.round(), np.uint8)


def ground_beside(pixels: np.ndarray, inside: np.ndarray, diameter: float) -> np.ndarray:
    """The pixels that can be taken for background, where only the objects `inside` are marked.

    Brightness is measured from 0, the usual one just around the objects, to 1, theirs.
    """
    smooth = ndimage.gaussian_filter(pixels.astype(np.float32), (0.7, 0.7, 0))
    ring = (ndimage.distance_transform_edt(~inside) <= max(_RING * diameter, 2)) & ~inside
    if not (ring.any() and inside.any()):
        return np.zeros_like(inside)
    ground = np.median(smooth[ring], 0)
    way = np.median(smooth[inside], 0) - ground
    light = (smooth - ground) @ way / max(way @ way, 1e-30)
    if np.mean(light[inside] < _PLAINLY_GROUND) > _MOST_CONFUSED or not way.any():
        return np.asarray(ring)  # Only their texture sets them apart.
    return np.asarray(((ring & (light < _GROUND)) | (light < _PLAINLY_GROUND)) & ~inside)


def looks_of(pixels: np.ndarray, inside: np.ndarray, diameter: float) -> np.ndarray:
    """A row for some of the pixels: brightness, roughness, and whether it is in an object."""
    step, side = 1 + int((inside.size / _MOST_SITES) ** 0.5), max(round(diameter / 3), 3)
    values = pixels @ (pixels[inside].mean(0) - pixels.mean((0, 1)))  # The channels that tell.
    detail = np.abs(values - ndimage.uniform_filter(values, 3))
    layers = *(ndimage.uniform_filter(layer, side) for layer in (values, detail)), inside
    return np.column_stack([layer[::step, ::step].ravel() for layer in layers])


def marked_share(planes: Sequence[np.ndarray]) -> float:
    """Of the places that look most like the marked objects, from each plane's `looks_of`."""
    shares = []
    for looks in planes:
        marked = looks[:, 2] > 0
        if marked.any():
            ends = np.quantile(looks[marked, :2], [0.02, 0.98], axis=0)
            edges = np.linspace(ends[0], ends[1], _BINS)
            light, rough = (np.digitize(looks[:, n], edges[:, n]) for n in (0, 1))
            kinds = light * (_BINS + 1) + rough
            odds = np.bincount(kinds, marked) / np.maximum(np.bincount(kinds), 1)
            shares.append(np.median(odds[kinds[marked]]))
    return float(np.median(shares)) if shares else 1.0
