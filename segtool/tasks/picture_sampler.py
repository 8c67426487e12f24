"""Crops of pictures and their targets, cut on the device that trains."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from segtool.data.batches import Batch
from segtool.data.cache import Cache
from segtool.data.crop_buffer import CropBuffer, Piece, turned_steps
from segtool.data.example import Example
from segtool.data.stocking import Stock, largest_crop

if TYPE_CHECKING:
    from segtool.tasks.picture_task import PictureTask

Numbers = dict[str, np.ndarray]


class PictureSampler:
    def __init__(
        self,
        task: "PictureTask",
        cache: Cache,
        rng: np.random.Generator,
        device: torch.device,
        fixed: Sequence[Piece] = (),
    ) -> None:
        self.task, train = task, task.config.train
        self._stock = Stock(cache, self._pieces, train.crop, rng, device, fixed)
        self.buffer, self._crops = self._stock.buffer, RandomCrops(task, cache)

    def restock(self) -> None:
        """It keeps itself stocked."""

    def choose(self, step: int, rng: np.random.Generator) -> Numbers:
        return self.placed(step, rng)[1]

    def placed(self, step: int, rng: np.random.Generator) -> tuple[np.ndarray, Numbers]:
        train = self.task.config.train
        self._stock.renew(step, train.batch * train.crop**2, rng)
        return self._crops.choose(self.buffer, step, rng)

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        found = self.buffer.gather(chosen["rows"], chosen["columns"])
        x = found["input"]
        return Batch(x, found.get("target", x), found["weight"].float(), None)

    def _pieces(self, example: Example) -> list[Piece]:
        """Their facts are whether the input is one channel, repeated."""
        pieces = []
        for trip in example.conversion.passes:
            x, y, shown = self.task.values_of(example, trip)
            full, target, _, _ = self.task.packed(x, y, None)
            shape = (full if target is None else target).shape
            layers = {
                "input": full,
                "weight": np.broadcast_to(True if shown is None else shown, shape),
            }
            layers |= {} if target is None else {"target": target}
            pieces.append(Piece(layers, x.shape[2] == 1, 1 / len(example.conversion.passes)))
        return pieces


class RandomCrops:
    """Where each crop of a step lies."""

    def __init__(self, task: "PictureTask", cache: Cache) -> None:
        largest = largest_crop(cache)
        self._task, self._largest = task, (max(largest),) * 2 if task.turns else largest

    def choose(
        self, buffer: CropBuffer, step: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Numbers]:
        """Each one's piece, and the offsets of its rows and columns."""
        task, sizes, side = self._task, buffer.held.sizes, self._task.side(step)
        pieces = buffer.pick(count := task.config.train.batch, rng)
        turns, lengths = rng.integers(8 if task.turns else 1, size=count), sizes[pieces]
        corners = rng.integers(np.maximum(lengths - side, 0) + 1)[..., None]
        steps = turned_steps(np.minimum(lengths, side), side, turns)
        lines = buffer.lines(pieces, np.where(steps < 0, -1, corners + steps), turns)
        height, width = self._largest
        return pieces, {"rows": lines[:, 0, :height], "columns": lines[:, 1, :width]}


def wrapped(
    buffer: CropBuffer, pieces: np.ndarray, like: Numbers, rng: np.random.Generator
) -> Numbers:
    """Crops of the same size from anywhere in those pieces, which wrap around."""
    height, width, sizes = (
        like["rows"].shape[1],
        like["columns"].shape[1],
        buffer.held.sizes[pieces],
    )
    places = (rng.integers(sizes)[..., None] + np.arange(max(height, width))) % sizes[..., None]
    lines = buffer.lines(pieces, places, 0)
    return {"rows": lines[:, 0, :height], "columns": lines[:, 1, :width]}


def per_crop(*columns: np.ndarray | float) -> np.ndarray:
    """On the device, each of these unbinds to a (crops, 1, 1, 1)."""
    return np.array(np.broadcast_arrays(*columns), np.float32)[..., None, None, None]
