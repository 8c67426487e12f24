"""How far a result's mean has moved, beyond what clipping can explain."""

import math

import numpy as np
import torch

from segtool.images.picture import scattered, stored_as
from segtool.images.values.tensors import sent
from segtool.tasks.head import Plane

_DRIFT = 0.004  # Of a channel's mean: what a measurement can bear.
# Clipping lifts a mean by the share of values that it cuts, times about the noise's sigma.
_CLIPPING = 2.0
_SUMMED_AT_ONCE = 1 << 18, 1 << 24  # On a CPU, and on a GPU.


class Drift:
    def __init__(self, plane: Plane, result: np.ndarray, device: torch.device) -> None:
        self._hidden, self._device = plane.picture.hidden, device
        given = plane.pixels
        if plane.noise is not None:  # As a file would hold them.
            given = stored_as(given + plane.noise, given.dtype)
        self._before = self._means(given)
        sources = [source for source, _ in plane.conversion.passes]
        black, white = np.repeat(
            [s.range for s in sources], [s.stop - s.start for s in sources], 0
        ).T
        x = scattered(given, 64).astype(np.float64)
        clipped = (x == 0) | (x == white)
        removed = np.nan_to_num(x - scattered(result, 64), posinf=0, neginf=0)
        removed = removed if self._hidden is None else removed * ~scattered(self._hidden, 64)
        self._allowed = _DRIFT * np.minimum(np.abs(self._before), np.abs(self._before - black))
        if result.dtype == plane.pixels.dtype:  # Otherwise they are counts, whose zeros are real.
            self._allowed += _CLIPPING * clipped.mean((0, 1)) * removed.std((0, 1))

    def excess(self, result: np.ndarray) -> np.ndarray:
        """For each channel."""
        drift, allowed = self._means(result) - self._before, self._allowed
        return np.where(np.abs(drift) > 1.5 * allowed, drift - np.sign(drift) * allowed, 0)

    def _means(self, pixels: np.ndarray) -> np.ndarray:
        """Of what each channel shows."""
        hidden, device = self._hidden, self._device
        sums = torch.zeros(pixels.shape[1:], dtype=torch.float64, device=device)
        step = max(_SUMMED_AT_ONCE[device.type != "cpu"] // pixels[0].size, 1)
        for rows in (slice(top, top + step) for top in range(0, len(pixels), step)):
            values = sent(pixels[rows], device).double()
            shown = values if hidden is None else values.masked_fill(sent(hidden[rows], device), 0)
            sums += shown.sum(0)
        count = math.prod(pixels.shape[:2]) - (0 if hidden is None else hidden.sum((0, 1)))
        return sums.sum(0).cpu().numpy() / np.maximum(count, 1)
