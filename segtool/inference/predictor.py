"""A trained model at work on whole files, with its task's scaling and its tiles."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.images.conversion import Conversion, Pass
from segtool.images.picture import Picture
from segtool.images.read import ImageFile
from segtool.images.series import Series
from segtool.inference.tiles import Tile, cut
from segtool.model.network import Network
from segtool.tasks import task_of


class Prediction(NamedTuple):
    source: Picture
    result: Picture
    conversion: Conversion
    milliseconds: float


class Predictor:
    def __init__(self, network: Network, tile: int | None = None) -> None:
        self.network, self.task, self._tile = network, task_of(network.config), tile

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
                picture, start = file.read(number), time.perf_counter()
                added = noise(picture.pixels.shape) if noise else None
                result = self._predict(picture, conversion, series, added)
                yield Prediction(picture, result, conversion, 1000 * (time.perf_counter() - start))
                number += 1

    def tiles(self, size: tuple[int, int]) -> Iterator[Tile]:
        return cut(self.network, size, self._tile)

    def tensor(self, values: np.ndarray) -> Tensor:
        """(H, W, C) to the network's input."""
        x = torch.from_numpy(values)[None].permute(0, 3, 1, 2).to(self.network.device)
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
                y = run(number, trip, tile)[0, :, *tile.kept_within_seen].permute(1, 2, 0)
                values = conversion.leave(y.cpu().numpy(), pixels[tile.kept], trip)
                trip.result.of(out)[tile.kept] = values
        return conversion.finish(out, picture, conversion.describe(series))

    def _predict(
        self, picture: Picture, conversion: Conversion, series: Series, noise: np.ndarray | None
    ) -> Picture:
        pixels = picture.filled()

        def run(_: int, trip: Pass, tile: Tile) -> Tensor:
            x = conversion.enter(pixels[tile.seen], trip.source)
            if noise is not None:
                x += trip.source.of(noise)[tile.seen] / trip.source.range.span
            return self.network(self.tensor(x))

        return self.render(picture, pixels, conversion, series, run)
