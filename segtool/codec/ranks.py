"""Values of any type as their ranks among those that occur. That closes the gaps in a stretched
histogram, and makes floats, NaN included, into small whole numbers."""

from typing import NamedTuple

import numpy as np

_DARK_LEVELS, _DROP, _LEAST_SHARE, _INDEPENDENT = 8, 1.4, 0.005, 0.3


class Ranked(NamedTuple):
    """Up to three channels."""

    ranks: np.ndarray
    """int32 (C, H, W), before the dark levels are merged."""
    tables: list[np.ndarray]
    """The keys that occur, in order: of each channel, or of all together."""
    darks: list[int]
    """Each channel's highest rank that is only a photon counter's noise with no light. Those up to
    it are coded as one, which is then a bound that many pixels lie on."""
    follows: list[int]
    """1 for a channel that has much the same detail as the first."""

    @property
    def merged(self) -> np.ndarray:
        return np.maximum(self.ranks - np.array(self.darks, np.int32)[:, None, None], 0)

    @property
    def tops(self) -> list[int]:
        return [len(self.tables[c % len(self.tables)]) - 1 - d for c, d in enumerate(self.darks)]


def order_of(channels: int, colour: bool) -> list[int]:
    """Green has the most in common with the others, so it goes first."""
    return [1, 0, 2] if colour else [*range(channels)]


def ranked(pixels: np.ndarray, colour: bool) -> Ranked:
    """Of (H, W, C) pixels. Red, green and blue share a table, to keep their differences."""
    keys = _keys(pixels.transpose(2, 0, 1)[order_of(pixels.shape[2], colour)])
    tables, parts = zip(*map(_unique, [keys] if colour else keys[:, None]), strict=True)
    ranks = np.concatenate(parts)
    changes = np.diff(ranks[:, :: 1 + ranks.shape[1] // 64])
    follows = [int(np.abs(own - changes[0]).sum() < np.abs(own).sum()) for own in changes]
    return Ranked(ranks, [*tables], [*map(_dark, ranks)], [0, *follows[1:]])


def key_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def values_of(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    sign = keys.dtype.type(1 << 8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(keys & sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned numbers in the same order."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    bits = values.view(key_type(values.dtype))
    sign = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(bits & sign, ~bits, bits ^ sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def _unique(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if keys.itemsize > 2:
        table, places = np.unique(keys, return_inverse=True)
        return table, places.reshape(keys.shape).astype(np.int32)
    occurs = np.bincount(keys.ravel()) > 0
    return np.flatnonzero(occurs).astype(keys.dtype), (occurs.cumsum(dtype=np.int32) - 1)[keys]


def _dark(ranks: np.ndarray) -> int:
    """The last of the first few ranks after which the histogram drops, if neighbours up to that
    rank tell little about each other."""
    ranks = ranks[:: 1 + len(ranks) // 128]
    counts = np.bincount(np.minimum(ranks, _DARK_LEVELS + 1).ravel())[: _DARK_LEVELS + 1]
    drops = (counts[:-1] > _DROP * counts[1:]) & (counts[:-1] > _LEAST_SHARE * ranks.size)
    if not (dark := int(np.flatnonzero(drops).max(initial=0))):
        return 0
    both = (ranks[:, :-1] <= dark) & (ranks[:, 1:] <= dark)
    left, right = ranks[:, :-1][both], ranks[:, 1:][both]
    unlike = both.any() and np.square(left - right).mean() > 2 * (1 - _INDEPENDENT) * left.var()
    return dark * bool(unlike)
