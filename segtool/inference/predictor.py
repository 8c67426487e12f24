"""A trained model at work on whole files, with its task's scaling and its tiles."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.errors import UsageError
from segtool.images.conversion import Conversion, Pass
from segtool.images.picture import Picture, as_tensor, as_values
from segtool.images.read import ImageFile
from segtool.images.series import Series
from segtool.inference.tiles import Tile, cut
from segtool.model.network import Network
from segtool.ops.pauses import working_seconds
from segtool.tasks import task_of

_DRIFT, _CORRECTIONS = 0.004, 3  # Of a channel's mean. Clipping and rounding resist a correction.
_REMEMBERED_VALUES = 50_000_000


class Prediction(NamedTuple):
    source: Picture
    result: Picture
    conversion: Conversion
    milliseconds: float


class Predictor:
    def __init__(self, network: Network, tile: int | None = None, strength: float = 1.0) -> None:
        """`strength` blends from the input, at 0, to the network's output."""
        self.network, self.task, self._tile = network, task_of(network.config), tile
        self._strength, shape = strength, network.config.model
        if network.config.masks.classes:
            raise UsageError(
                "this model segments: use `segtool segment`, or `segtool evaluate` with --masks"
            )
        if not 0 <= strength <= 1:
            raise UsageError(f"the strength must be from 0 to 1, not {strength}")
        if strength < 1 and shape.channels != shape.output_channels:
            raise UsageError(
                "this model's result has other channels than its input, so they cannot blend"
            )

    def conversions(self, file: ImageFile) -> list[Conversion]:
        return [self.task.conversion(file, series) for series in file.series]

    def describe(self, file: ImageFile) -> list[Series]:
        """The result's series."""
        return [*map(Conversion.describe, self.conversions(file), file.with_exif())]

    def planes(
        self, file: ImageFile, noise: Callable[[tuple[int, ...]], np.ndarray] | None = None
    ) -> Iterator[Prediction]:
        """One at a time. `noise` makes what is added to a plane of that shape, unclipped."""
        number = 0
        for series, conversion in zip(file.series, self.conversions(file), strict=True):
            for _ in range(series.planes):
                picture, start = file.read(number), working_seconds()
                added = noise(picture.pixels.shape) if noise else None
                result = self._predict(picture, conversion, series, added)
                yield Prediction(picture, result, conversion, 1000 * (working_seconds() - start))
                number += 1

    def tiles(self, size: tuple[int, int]) -> Iterator[Tile]:
        return cut(self.network, size, self._tile)

    def tensor(self, values: np.ndarray) -> Tensor:
        """(H, W, C) to the network's input."""
        x = as_tensor(values).to(self.network.device)
        return x.expand(-1, self.network.config.model.channels, -1, -1)

    @torch.inference_mode()
    def render(
        self,
        picture: Picture,
        pixels: np.ndarray,
        conversion: Conversion,
        series: Series,
        run: Callable[[int, Pass, Tile], Tensor],
    ) -> Picture:
        """The result for `picture`, whose filled values are `pixels`. `run` gives the network's
        output for a numbered pass over a tile."""
        out = np.empty((*picture.size, conversion.channels), conversion.dtype)
        for number, trip in enumerate(conversion.passes):
            for tile in self.tiles(picture.size):
                y = as_values(run(number, trip, tile)[..., *tile.kept_within_seen])
                values = conversion.leave(y, pixels[tile.kept], trip)
                trip.result.of(out)[tile.kept] = values
        return conversion.finish(out, picture, conversion.describe(series))

    def _predict(
        self, picture: Picture, conversion: Conversion, series: Series, noise: np.ndarray | None
    ) -> Picture:
        pixels, shifts = picture.filled(), np.zeros(picture.channels, np.float32)
        outputs: dict[tuple[int, str], Tensor] = {}
        # With added noise, the picture is the truth, and its means are not the model's to know.
        keeping_means = self.task.denoises and noise is None
        remembering = keeping_means and pixels.size <= _REMEMBERED_VALUES

        def run(number: int, trip: Pass, tile: Tile) -> Tensor:
            if (y := outputs.get((number, str(tile)))) is None:
                values = conversion.enter(pixels[tile.seen], trip.source)
                if noise is not None:
                    values += trip.source.of(noise)[tile.seen] / trip.source.range.span
                y = self.network(x := self.tensor(values))
                y = y if self._strength == 1 else x.lerp(y, self._strength)
                if remembering:
                    outputs[number, str(tile)] = y
            if not shifts.any():
                return y
            return y + y.new_tensor(trip.result.of(shifts) / trip.result.range.span)[:, None, None]

        result = self.render(picture, pixels, conversion, series, run)
        for _ in range(_CORRECTIONS * keeping_means):
            if not (excess := _excess_drift(picture, result, conversion)).any():
                break
            shifts -= excess
            result = self.render(picture, pixels, conversion, series, run)
        return result


def _excess_drift(source: Picture, result: Picture, conversion: Conversion) -> np.ndarray:
    """How far each channel's mean has moved beyond what a measurement can bear."""
    shown = True if source.hidden is None else ~source.hidden
    count = (
        np.maximum(np.broadcast_to(shown, source.pixels.shape).sum((0, 1)), 1)
        if source.hidden is not None
        else math.prod(source.size)
    )
    before, after = (
        p.pixels.sum(0, np.float64, where=shown).sum(0) / count for p in (source, result)
    )
    blacks = np.concatenate([[s.range.black] * (s.stop - s.start) for s, _ in conversion.passes])
    allowed = _DRIFT * np.minimum(np.abs(before), np.abs(before - blacks))
    drift = after - before
    return np.where(np.abs(drift) > 1.5 * allowed, drift - np.sign(drift) * allowed, 0)
