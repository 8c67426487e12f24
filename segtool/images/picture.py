"""One plane of an image file, in memory and in the file's own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch.nn import functional as F

from segtool import ops

JPEG_BLOCK = 8
"""Pieces of a picture start on this grid, where a denoiser expects its blocks."""
_PATCHES = 4  # Each way.


@dataclass(frozen=True, eq=False)
class Picture:
    """Upright, as a viewer shows it."""

    pixels: np.ndarray
    """(height, width, channels), of any real type."""
    alpha: np.ndarray | None = None
    """(height, width). Its type's largest value is opaque, or 1 in floats."""
    mask: np.ndarray | None = None
    """(height, width): false where the file says that there is no data."""
    nodata: float | None = None
    """A value that stands for no data, as NaN and infinity always do."""
    entries: np.ndarray | None = None
    """(height, width): each pixel's place in the file's palette, if `pixels` are its colours."""

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def channels(self) -> int:
        return self.pixels.shape[2]

    @cached_property
    def missing(self) -> np.ndarray | None:
        """Which values are no data, if any are."""
        return _union(
            self.pixels.shape,
            ~np.isfinite(self.pixels) if self.pixels.dtype.kind == "f" else None,
            None if self.nodata is None else self.pixels == self.nodata,
            None if self.mask is None else ~self.mask[..., None],
        )

    @cached_property
    def hidden(self) -> np.ndarray | None:
        """Which values are no data or wholly transparent. They count in nothing."""
        transparent = None if self.alpha is None else self.alpha[..., None] <= 0
        return _union(self.pixels.shape, self.missing, transparent)

    def crop(self, rows: slice, columns: slice) -> Self:
        arrays = {
            k: a for k in ("pixels", "alpha", "mask", "entries") if (a := vars(self)[k]) is not None
        }
        return replace(self, **{name: array[rows, columns] for name, array in arrays.items()})

    def filled(self) -> np.ndarray:
        """The pixels, with hidden values continued from the visible ones around them.

        Left as they are, they would reach their neighbours through the network's filters.
        """
        if self.hidden is None:
            return self.pixels
        filled = self.pixels.copy()
        for channel in np.flatnonzero(self.hidden.any((0, 1))):
            holes, plane = self.hidden[..., channel], filled[..., channel]
            plane[holes] = 0
            plane[holes] = _continued(plane, holes)[holes]
        return filled


def as_tensor(values: np.ndarray) -> torch.Tensor:
    """(H, W, C) as a channels_last batch of one."""
    return torch.from_numpy(np.ascontiguousarray(values))[None].permute(0, 3, 1, 2)


def as_values(x: torch.Tensor) -> np.ndarray:
    """The first of a batch, as (H, W, C)."""
    return x[0].permute(1, 2, 0).cpu().numpy()


def scattered(array: np.ndarray, side: int = 256) -> np.ndarray:
    """Patches from all over a large picture, side by side: enough to measure it by."""
    for axis, length in enumerate(array.shape[:2]):
        if length > side * _PATCHES:
            starts = np.linspace(0, length - side, _PATCHES).astype(int)
            starts -= starts % JPEG_BLOCK
            array = array.take((starts[:, None] + np.arange(side)).ravel(), axis)
    return array


def resized(values: np.ndarray, size: list[int], mode: str) -> np.ndarray:
    return as_values(F.interpolate(as_tensor(values), size, mode=mode, antialias=True))


def opaque(dtype: np.dtype) -> float:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def alpha_as(alpha: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if alpha.dtype == dtype:
        return alpha
    return stored_as(alpha * (opaque(dtype) / opaque(alpha.dtype)), dtype)


def stored_as(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats as the nearest values that the type holds. Uses `values` up."""
    if dtype.kind != "f":
        values.clip(np.iinfo(dtype).min, largest_float(dtype), out=values).round(out=values)
    return values.astype(dtype, copy=False)


def largest_float(dtype: np.dtype) -> float:
    """That rounds to one of those integers. The largest 64-bit one would round up, out of range."""
    return float(np.nextafter(float(np.iinfo(dtype).max), 0))


def upright(array: np.ndarray, orientation: int | None) -> np.ndarray:
    """Applies an EXIF orientation to the first two axes."""
    if is_sideways(orientation):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    return array[::-1] if orientation in (3, 4, 7, 8) else array


def is_sideways(orientation: int | None) -> bool:
    return orientation in (5, 6, 7, 8)


def _union(shape: tuple[int, ...], *parts: np.ndarray | None) -> np.ndarray | None:
    union = None
    for part in parts:
        if part is not None and part.any():
            union = part if union is None else union | part
    return None if union is None else np.broadcast_to(union, shape)


def _continued(plane: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """Each hole gets the mean of the smallest square around it that holds something."""
    kind = np.result_type(plane, np.float32)
    pyramid = [torch.from_numpy(np.stack([plane, ~holes], dtype=kind))]
    while not pyramid[-1][1].all() and pyramid[-1][1].numel() > 1:
        pyramid.append(ops.avg_pool2d(pyramid[-1], 2, ceil_mode=True))
    sums, weights = pyramid.pop()
    means = (sums / weights).where(weights > 0, 0)
    while pyramid:
        sums, weights = pyramid.pop()
        coarse = ops.upsample_nearest2d(means[None], 2)[0, : sums.shape[0], : sums.shape[1]]
        means = sums.div_(weights).where(weights > 0, coarse)
    return means.numpy()
