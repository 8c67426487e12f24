"""Each object's size, shape and brightness."""

import numpy as np
import scipy
import skimage

from segtool.images.formats.pixel_size import PixelSize
from segtool.images.objects.separating import rims
from segtool.images.picture import Picture

SHAPE = "pixels", "area", "x", "y", "perimeter", "major_axis", "minor_axis", "touches_edge"
BRIGHTNESS = "mean", "max", "sum"


def measured(labels: np.ndarray, picture: Picture, size: PixelSize) -> list[list[object]]:
    """Columns: those of SHAPE, then those of BRIGHTNESS for each channel. The objects are numbered
    without gaps. These are `regionprops`' figures, in a third of its time."""
    boxes, sums, lengths, values = scipy.ndimage.find_objects(labels), [], [], []
    for number, box in enumerate(boxes, 1):
        inside = labels[box] == number
        sums.append(skimage.measure.moments(inside, 2))
        lengths.append(skimage.measure.perimeter(inside))
        values.append(picture.pixels[box][inside])
    if not boxes:
        return []
    starts, stops = np.array([[(s.start, s.stop) for s in box] for box in boxes]).T
    m, side = np.dstack(sums), size.area**0.5
    spacing = side * np.array([[size.aspect**-0.5], [size.aspect**0.5]])
    centres = np.array([m[1, 0], m[0, 1]]) / m[0, 0]
    spreads = (
        np.array([[m[2, 0], m[1, 1]], [m[1, 1], m[0, 2]]]) / m[0, 0] - centres * centres[:, None]
    )
    minor, major = 4 * np.linalg.eigvalsh((spreads * spacing * spacing[:, None]).T).clip(0).T ** 0.5
    (y, x), pixels = (starts + centres) * spacing, m[0, 0].round().astype(int)
    at_edge = ((starts == 0) | (stops == np.array(labels.shape)[:, None])).any(0)
    if picture.hidden is not None:
        at_edge |= np.isin(
            1 + np.arange(len(boxes)), labels[rims(np.asarray(~picture.hidden.all(2)))]
        )
    shape = pixels, pixels * size.area, x, y, side * np.array(lengths), major, minor, at_edge
    inside = Picture(np.concatenate(values)[None], nodata=picture.nodata)
    return [column.tolist() for column in (*shape, *_brightness(inside, pixels.cumsum() - pixels))]


def _brightness(inside: Picture, starts: np.ndarray) -> list[np.ndarray]:
    """Of one row that has each object's pixels in turn. No-data does not count."""
    columns = []
    for channel, values in enumerate(inside.pixels[0].T):
        kind = np.int64 if values.dtype.kind != "f" and values.itemsize < 8 else np.float64
        counts = np.diff(starts, append=len(values))
        if inside.missing is None:
            sums, most = (
                np.add.reduceat(values, starts, dtype=kind),
                np.maximum.reduceat(values, starts),
            )
        else:
            missing = inside.missing[0, :, channel]
            counts = counts - np.add.reduceat(missing, starts, dtype=int)
            sums = np.add.reduceat(np.where(missing, 0, values), starts, dtype=kind)
            most = np.fmax.reduceat(np.where(missing, np.nan, values), starts)
        columns += [sums / np.where(counts, counts, np.nan), most, sums]
    return columns
