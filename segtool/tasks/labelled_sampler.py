"""A segmenter's crops, zoomed and relit on the device that trains."""

import math

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.batches import Batch
from segtool.data.cache import Cache
from segtool.data.crop_buffer import Piece, swapped, turned_steps
from segtool.data.example import Example
from segtool.data.stocking import PADDING, Stock, largest_crop
from segtool.tasks import labelled_crops
from segtool.tasks.picture_sampler import Numbers, per_crop


class LabelledSampler:
    def __init__(
        self, config: Config, cache: Cache, rng: np.random.Generator, device: torch.device
    ) -> None:
        self._config, self._step = config, config.model.shrink / config.model.cached_shrink
        crop, largest = config.train.crop, max(largest_crop(cache))
        span = round(crop * self._step * labelled_crops.ZOOM)
        self._side = min(crop, math.ceil(largest * labelled_crops.ZOOM / self._step))
        self._window = np.arange(span if cache.streaming else min(span, largest))
        self._stock = Stock(cache, self._pieces, span, rng, device)

    def restock(self) -> None:
        """It keeps itself stocked."""

    def choose(self, step: int, rng: np.random.Generator) -> Numbers:
        train, buffer = self._config.train, self._stock.buffer
        self._stock.renew(step, round(train.batch * (train.crop * self._step) ** 2), rng)
        side, window = self._side, self._window
        plans = [
            labelled_crops.plan(buffer.held.facts, self._config, rng) for _ in range(train.batch)
        ]
        crops = labelled_crops.CropPlan._make(map(np.array, zip(*plans, strict=True)))
        corners, spans, turns = crops.corner[..., None], crops.span[..., None], crops.turn

        steps, scales = turned_steps(crops.size, side, turns), spans / crops.size[..., None]
        middles, methods = (steps + 0.5) * scales, crops.method[:, None, None]
        middles = np.where(methods == labelled_crops.NEAREST, np.floor(middles), middles - 0.5)
        reaches = np.where(methods == labelled_crops.SMOOTH, np.maximum(scales, 1), 1)
        labelled = corners + ((steps + crops.offset[..., None]) * scales).astype(int)
        return {
            "window": buffer.lines(
                crops.example, np.where(window < spans, corners + window, -1), turns
            ),
            "labels": buffer.lines(crops.example, np.where(steps < 0, -1, labelled), turns),
            "middles": swapped(middles, turns).astype(np.float32),
            "reaches": swapped(reaches, turns).astype(np.float32),
            "terms": per_crop(crops.gamma, crops.contrast),
            "gains": crops.gains[..., None, None].astype(np.float32),
        }

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        """Zooming is a matrix for each axis, whose rows are triangles."""
        buffer, window, labelled = self._stock.buffer, chosen["window"], chosen["labels"]
        x = buffer.gather(window[:, 0], window[:, 1], "input")["input"]
        labels = buffer.gather(labelled[:, 0], labelled[:, 1], "labels")["labels"]
        distances = torch.arange(window.shape[2], device=x.device) - chosen["middles"][..., None]
        shares = (1 - distances.abs_() / chosen["reaches"][..., None]).relu_()
        shares *= window[:, :, None] >= 0
        down, across = (shares / shares.sum(3, keepdim=True).clamp_(min=1e-6)).unbind(1)
        rows = (down @ x.permute(0, 2, 3, 1).flatten(2)).unflatten(2, (-1, x.shape[1]))
        x = (rows.transpose(2, 3).flatten(1, 2) @ across.mT).unflatten(1, (-1, x.shape[1]))
        x = x.permute(0, 2, 1, 3).contiguous(memory_format=torch.channels_last)
        gamma, contrast = chosen["terms"]
        x = labelled_crops.relit(x, gamma, contrast, self._config.model) * chosen["gains"]
        inside = (labelled[:, :1, :, None] >= 0) & (labelled[:, 1:, None] >= 0)
        return Batch(x.where(inside, PADDING["input"]), labels, None, None)

    def _pieces(self, example: Example) -> list[Piece]:
        assert example.target is not None
        layers = {"input": labelled_crops.entered(example, self._config), "labels": example.target}
        # Placing a crop needs no pixels, and these may be a view of a whole picture.
        return [Piece(layers, example.map(lambda array: np.broadcast_to(False, array.shape)))]
