"""What a mask teaches about each pixel, even if it marks only a few of the objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
import skimage

from segtool.images.objects.separating import depths, rims

UNKNOWN, BACKGROUND, SHALLOW, CLUMP, INSIDE = range(5)
"""A pixel's code. A SHALLOW one is at no depth, but may be inside a neighbour, and one in a CLUMP
is inside at any depth. From INSIDE to 255, the code is the depth."""
_DEPTHS = [[1, depth, 1, 1] for depth in np.linspace(0, 1, 256 - INSIDE)]
MEANINGS = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1], [1, 0, 1, 0], *_DEPTHS], np.float32)
"""For each code: inside and depth, and whether each of those is known."""

_RING, _SIZES = 0.35, (0.4, 3.5)  # In diameters.
_PLAINLY_GROUND, _GROUND, _MOST_CONFUSED = 0.12, 0.4, 0.05
_OVAL = 0.975  # Of the area of the ellipse with the same axes.
_BINS, _MOST_SITES = 6, 1 << 16


def codes_of(labels: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    codes = np.where(labels > 0, INSIDE + (255 - INSIDE) * depths(labels), BACKGROUND)
    codes[unknown] = UNKNOWN
    codes[unknown & rims(labels == 0)] = SHALLOW
    return np.asarray(codes.round(), np.uint8)


def guessed_codes(
    pixels: np.ndarray, labels: np.ndarray, unknown: np.ndarray, diameter: float
) -> np.ndarray:
    """Where only some objects are marked, the network would learn those by heart. So what is as
    dark as their surroundings counts as background, and ovals as bright as they are as objects.

    Brightness is measured from 0, the usual one just around the objects, to 1, theirs.
    """
    smooth, inside = (
        scipy.ndimage.gaussian_filter(pixels.astype(np.float32), (0.7, 0.7, 0)),
        labels > 0,
    )
    ring = (scipy.ndimage.distance_transform_edt(~inside) <= max(_RING * diameter, 2)) & ~inside
    ground = np.median(smooth[ring if ring.any() else inside], 0)
    way = np.median(smooth[inside], 0) - ground
    light = (smooth - ground) @ way / max(way @ way, 1e-30)
    if np.mean(light[inside] < _PLAINLY_GROUND) > _MOST_CONFUSED:
        return codes_of(labels, unknown & ~ring)  # Only their texture sets them apart.
    edge = np.clip(np.mean([np.median(light[rims(side)]) for side in (inside, ~inside)]), 0.25, 0.6)
    lumps = scipy.ndimage.label(scipy.ndimage.binary_fill_holes(light > edge))[0]
    is_oval = np.array(
        [False, *(_is_oval(each, diameter) for each in skimage.measure.regionprops(lumps))]
    )
    is_oval[lumps[~unknown]] = False
    ovals = is_oval[lumps]
    around = (ring & (light < _GROUND)) | (light < _PLAINLY_GROUND + min(np.median(light), 0))
    around |= scipy.ndimage.binary_dilation(ovals, iterations=2) & (lumps == 0)
    more = np.where(ovals, labels.max() + lumps, labels)
    codes = codes_of(more, unknown & ~ovals & ~around)
    codes[(codes == UNKNOWN) & (light > (edge + 1) / 2)] = CLUMP
    return codes


def _is_oval(region: Any, diameter: float) -> bool:
    if not _SIZES[0] < region.equivalent_diameter_area / diameter < _SIZES[1]:
        return False
    return bool(
        region.area > _OVAL * np.pi / 4 * region.axis_major_length * region.axis_minor_length
    )


def looks_of(pixels: np.ndarray, inside: np.ndarray, diameter: float) -> np.ndarray:
    """A row for some of the pixels: brightness, roughness, and whether it is in an object."""
    step, side = 1 + int((inside.size / _MOST_SITES) ** 0.5), max(round(diameter / 3), 3)
    values = pixels @ (pixels[inside].mean(0) - pixels.mean((0, 1)))  # The channels that tell.
    detail = np.abs(values - scipy.ndimage.uniform_filter(values, 3))
    layers = *(scipy.ndimage.uniform_filter(layer, side) for layer in (values, detail)), inside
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
