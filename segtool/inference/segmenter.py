"""A segmenter at work on whole planes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.errors import SegtoolError, UsageError
from segtool.images.formats.read import ImageFile
from segtool.images.picture import Picture, as_values
from segtool.images.values.conversion import Conversion
from segtool.images.values.tensors import entered, received, sent
from segtool.inference.pipeline import Turns, converted_planes, workers_for
from segtool.inference.tiles import Tile, cut
from segtool.model.network import Network, shrunk
from segtool.model.runner import Runner
from segtool.ops import upsample_bilinear2d
from segtool.tasks import task_of

_STRIP_VALUES, _GPU_STRIP_VALUES = 1 << 22, 1 << 25


class Segmentation(NamedTuple):
    source: Picture
    labels: np.ndarray
    """(height, width), uint8: the class, counted from 1. It is 0 where the source shows nothing."""
    probabilities: np.ndarray | None
    milliseconds: float


class Segmenter:
    """Only the network's working size is ever held as floats. The full size goes by in strips."""

    def __init__(self, network: Network, tile: int | None = None, precision: str = "auto") -> None:
        self.network, self.masks, self._tile = network, network.config.masks, tile
        self._task, self._shrink = task_of(network.config), network.config.model.shrink
        self._runner, self.workers = Runner(network, precision), workers_for(network.device)
        self._turns = Turns(network.device)
        self._strip = _STRIP_VALUES if network.device.type == "cpu" else _GPU_STRIP_VALUES
        if not self.masks.classes:
            raise UsageError("this model knows no classes: train one with --masks")

    def planes(self, file: ImageFile, probabilities: bool = False) -> Iterator[Segmentation]:
        conversions = [self._task.conversion(file, series) for series in file.series]
        for picture, _, conversion in converted_planes(file, conversions, self.workers):
            given = picture, picture.filled(), conversion, probabilities
            found, milliseconds = self._turns.timed(self._segment, *given)
            yield Segmentation(picture, *found, milliseconds)

    @torch.inference_mode()
    def _segment(
        self, picture: Picture, pixels: np.ndarray, conversion: Conversion, wanted: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        labels, count = np.empty(picture.size, np.uint8), len(self.masks.classes)
        chances = np.empty((*picture.size, count), np.float32) if wanted else None
        for tile in cut(self.network, picture.size, self._tile):
            scores = self._runner(self._input(pixels[tile.seen], conversion), shrink=1)
            if not scores.sum().isfinite():
                raise SegtoolError(
                    "the model gives NaN for this picture: its weights are not usable"
                )
            for rows, strip in self._strips(scores, tile):
                labels[rows, tile.kept[1]] = _best(strip)
                if chances is not None:
                    chances[rows, tile.kept[1]] = received(strip.softmax(1)[0].permute(1, 2, 0))
        if picture.hidden is not None:
            labels[holes := picture.hidden.all(2)] = 0
            if chances is not None:
                chances[holes] = np.nan
        return labels, chances

    def _input(self, pixels: np.ndarray, conversion: Conversion) -> Tensor:
        step, source = self._strip_height(pixels[0].size), conversion.passes[0].source
        strips = (
            entered(conversion, sent(pixels[top : top + step], self.network.device), source)
            for top in range(0, len(pixels), step)
        )
        x = torch.cat([shrunk(strip, self._shrink) for strip in strips], 2)
        channels = self.network.architecture.channels
        return x.mean(1, keepdim=True) if channels < x.shape[1] else x.expand(-1, channels, -1, -1)

    def _strips(self, scores: Tensor, tile: Tile) -> Iterator[tuple[slice, Tensor]]:
        """The kept part's scores at full size, and the picture's rows that each strip is of."""
        (rows, columns), shrink, first = tile.kept_within_seen, self._shrink, tile.seen[0].start
        step = self._strip_height(scores.shape[1] * tile.size[1])
        for top in range(rows.start, rows.stop, step):
            bottom, above = min(top + step, rows.stop), max(top // shrink - 1, 0)
            strip = upsample_bilinear2d(scores[:, :, above : bottom // shrink + 2], shrink)
            within = slice(top - above * shrink, bottom - above * shrink)
            yield slice(first + top, first + bottom), strip[:, :, within, columns]

    def _strip_height(self, values_per_row: int) -> int:
        return self._shrink * max(self._strip // (values_per_row * self._shrink), 4)


def _best(scores: Tensor) -> np.ndarray:
    """Each pixel's class, counted from 1. On a CPU, NumPy finds it faster."""
    if scores.is_cpu:
        return as_values(scores).argmax(2) + 1
    return received(scores[0].argmax(0).to(torch.uint8) + 1)
