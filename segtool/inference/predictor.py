"""A trained model at work on whole files, with its task's scaling and its tiles."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.errors import UsageError
from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.images.values.conversion import Conversion, Pass
from segtool.images.values.tensors import entered, left, received, sent
from segtool.inference.pipeline import Turns, converted_planes, workers_for
from segtool.inference.tiles import Tile, cut
from segtool.model.network import Network
from segtool.model.runner import Runner
from segtool.tasks import task_of

_DRIFT, _CORRECTIONS = 0.004, 3  # Of a channel's mean. Clipping and rounding resist a correction.
_REMEMBERED_VALUES = 50_000_000
_SUMMED_AT_ONCE = 1 << 18, 1 << 24  # On a CPU, and on a GPU.


class Prediction(NamedTuple):
    source: Picture
    result: Picture
    conversion: Conversion
    milliseconds: float


class Predictor:
    def __init__(
        self,
        network: Network,
        tile: int | None = None,
        strength: float = 1.0,
        precision: str = "auto",
    ) -> None:
        """`strength` blends from the input, at 0, to the network's output."""
        self.network, self.task, self._tile = network, task_of(network.config), tile
        self._strength, shape = strength, network.config.model
        self.runner, self.workers = Runner(network, precision), workers_for(network.device)
        self.turns = Turns(network.device)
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
        conversions = self.conversions(file)
        for picture, series, conversion in converted_planes(file, conversions, self.workers):
            pixels, added = picture.filled(), noise(picture.pixels.shape) if noise else None
            given = picture, pixels, conversion, series, added
            result, milliseconds = self.turns.timed(self._predict, *given)
            yield Prediction(picture, result, conversion, milliseconds)

    def tiles(self, size: tuple[int, int]) -> Iterator[Tile]:
        return cut(self.network, size, self._tile)

    def filling(self, x: Tensor) -> Tensor:
        """With a lone channel repeated to fill the network's."""
        return x.expand(-1, self.network.config.model.channels, -1, -1)

    @torch.inference_mode()
    def render(
        self,
        picture: Picture,
        pixels: np.ndarray,
        conversion: Conversion,
        series: Series,
        run: Callable[[int, Pass, Tile, Tensor], Tensor],
    ) -> Picture:
        """The result for `picture`, whose filled values are `pixels`. `run` gives the network's
        output for a numbered pass over a tile, and is given the pixels that the tile sees."""
        out = np.empty((*picture.size, conversion.channels), conversion.dtype)
        for tile in self.tiles(picture.size):
            seen, kept = sent(pixels[tile.seen], self.network.device), tile.kept_within_seen
            for number, trip in enumerate(conversion.passes):
                y = run(number, trip, tile, seen)[..., *kept]
                trip.result.of(out)[tile.kept] = received(left(conversion, y, seen[kept], trip))
        return conversion.finish(out, picture, conversion.describe(series))

    def _predict(
        self,
        picture: Picture,
        pixels: np.ndarray,
        conversion: Conversion,
        series: Series,
        noise: np.ndarray | None,
    ) -> Picture:
        device, shifts = self.network.device, np.zeros(picture.channels, np.float32)
        outputs: dict[tuple[int, str], Tensor] = {}
        # With added noise, the picture is the truth, and its means are not the model's to know.
        keeping_means = self.task.denoises and noise is None
        remembering = keeping_means and pixels.size <= _REMEMBERED_VALUES

        def run(number: int, trip: Pass, tile: Tile, seen: Tensor) -> Tensor:
            if (y := outputs.get((number, str(tile)))) is None:
                x = entered(conversion, seen, trip.source)
                if noise is not None:
                    added = trip.source.of(noise)[tile.seen] / trip.source.range.span
                    x += sent(added, device).permute(2, 0, 1)
                y = self.runner(x := self.filling(x))
                y = y if self._strength == 1 else x.lerp(y, self._strength)
                if remembering:
                    outputs[number, str(tile)] = y
            if not shifts.any():
                return y
            return y + y.new_tensor(trip.result.of(shifts) / trip.result.range.span)[:, None, None]

        result = self.render(picture, pixels, conversion, series, run)
        if not keeping_means:
            return result
        before = _means(picture.pixels, picture.hidden, device)
        for _ in range(_CORRECTIONS):
            after = _means(result.pixels, picture.hidden, device)
            if not (excess := _excess_drift(before, after, conversion)).any():
                break
            shifts -= excess
            result = self.render(picture, pixels, conversion, series, run)
        return result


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
