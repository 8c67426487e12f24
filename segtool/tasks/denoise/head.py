"""A denoiser's result keeps each channel's mean, and its report gives the noise."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from segtool.devices import CPU
from segtool.images.noise.measuring import measure_noise, scattered
from segtool.images.picture import Picture
from segtool.images.values.conversion import Conversion
from segtool.images.values.levels import Range
from segtool.images.values.tensors import sent
from segtool.tasks.head import Output, Outputs, Plane
from segtool.tasks.pictures.head import PictureHead

_DRIFT, _CORRECTIONS = 0.004, 3  # Of a channel's mean. Clipping and rounding resist a correction.
_REMEMBERED_VALUES = 50_000_000
_SUMMED_AT_ONCE = 1 << 18, 1 << 24  # On a CPU, and on a GPU.


class DenoiserHead(PictureHead):
    follow_up = "denoise", "--compare"

    def result(self, plane: Plane, outputs: Outputs) -> Picture:
        if not plane.given:  # Its means are not the model's to know.
            return super().result(plane, outputs)
        picture, shifts = plane.picture, np.zeros(plane.picture.channels, np.float32)
        small = plane.pixels.size <= _REMEMBERED_VALUES
        kept = [*self.blended(plane, outputs())] if small else None

        def shifted() -> Iterator[Output]:
            for trip, area, y in kept or self.blended(plane, outputs()):
                shift = trip.result.of(shifts) / trip.result.range.span
                yield Output(
                    trip, area, y + y.new_tensor(shift)[:, None, None] if shift.any() else y
                )

        result, device = self.rendered(plane, shifted()), kept[0].values.device if kept else CPU
        before = _means(picture.pixels, picture.hidden, device)
        for _ in range(_CORRECTIONS):
            after = _means(result.pixels, picture.hidden, device)
            if not (excess := _excess_drift(before, after, plane.conversion)).any():
                break
            shifts -= excess
            result = self.rendered(plane, shifted())
        return result

    def noise(self, picture: Picture, scale: Range) -> float:
        values = (scattered(picture.filled()) - np.float64(scale.black)) / scale.span
        shown = None if picture.hidden is None else ~scattered(picture.hidden)
        return scale.span * measure_noise(values.clip(-1, 2).astype(np.float32), shown).typical


def _means(pixels: np.ndarray, hidden: np.ndarray | None, device: torch.device) -> np.ndarray:
    """Of what each channel shows."""
    sums = torch.zeros(pixels.shape[1:], dtype=torch.float64, device=device)
    step = max(_SUMMED_AT_ONCE[device.type != "cpu"] // pixels[0].size, 1)
    for rows in (slice(top, top + step) for top in range(0, len(pixels), step)):
        values = sent(pixels[rows], device).double()
        sums += (
            values if hidden is None else values.masked_fill(sent(hidden[rows], device), 0)
        ).sum(0)
    count = math.prod(pixels.shape[:2]) - (0 if hidden is None else hidden.sum((0, 1)))
    return sums.sum(0).cpu().numpy() / np.maximum(count, 1)


def _excess_drift(before: np.ndarray, after: np.ndarray, conversion: Conversion) -> np.ndarray:
    """How far each channel's mean has moved beyond what a measurement can bear."""
    blacks = np.concatenate([[s.range.black] * (s.stop - s.start) for s, _ in conversion.passes])
    allowed = _DRIFT * np.minimum(np.abs(before), np.abs(before - blacks))
    drift = after - before
    return np.where(np.abs(drift) > 1.5 * allowed, drift - np.sign(drift) * allowed, 0)
