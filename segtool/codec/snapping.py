"""Moving values onto a grid, by no more than a given error. Fewer values then take fewer bits."""

import numpy as np

from segtool.images.picture import Picture

_VALUES_AT_ONCE = 1 << 20
_FINER = 0.998  # So that rounding to a float's own precision seldom breaks the bound.


def snapped(picture: Picture, error: float) -> np.ndarray:
    """No-data stays as it is, and so does any value that would become no-data or stray too far."""
    out = picture.pixels.copy()
    snap = _floats if out.dtype.kind == "f" else _whole
    for rows in np.array_split(out, -(-out.size // _VALUES_AT_ONCE)):
        with np.errstate(all="ignore"):
            near = snap(rows, error)
        if picture.nodata is not None:
            near = np.where((rows == picture.nodata) | (near == picture.nodata), rows, near)
        rows[...] = near
    return out


def _floats(values: np.ndarray, error: float) -> np.ndarray:
    wide, step = values.astype(np.float64), 2 * _FINER * error
    near = ((wide / step).round() * step + 0).astype(values.dtype)
    return np.where(np.abs(near - wide) <= error, near, values)


def _whole(values: np.ndarray, error: float) -> np.ndarray:
    """In their own type, as no other holds every 64-bit number. Its ends stop a sum that wraps."""
    limits = np.iinfo(values.dtype)
    error = int(min(error, limits.max // 2))
    step = values.dtype.type(2 * error + 1)
    down = values - (rest := values % step)
    up = np.where(down + step < values, values.dtype.type(limits.max), down + step)
    return np.where(rest > error, up, np.where(down > values, values.dtype.type(limits.min), down))
