"""A segmenter's crops: placed where the labels are, and varied as new pictures will be."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.crop_buffer import Area, Layer, Layers, swapped, trimmed, turned_steps
from segtool.data.example import Example
from segtool.data.stocking import Stock
from segtool.images.picture import as_tensor, as_values
from segtool.images.values.tensors import adapted
from segtool.tasks.parts import Numbers, Sampler, per_crop
from segtool.tasks.segment.example import LabelledExample
from segtool.tasks.segment.exposure import MOST_GAIN, MOST_OFFSET
from segtool.tasks.value_ranges import HEADROOM

_RARE, _TRIES = 0.3, 30  # The share of crops that seek out a class, and how many pictures they try.
_PLAIN = 0.2  # The share that keep their size, and their brightness: classes may differ by those.
_LIGHT, _TINT = 0.25, 0.05
_SMOOTH, _BILINEAR, _NEAREST = range(3)  # Ways to zoom, from soft to sharp.
_OVERHANG = 0.15  # Of a crop. Otherwise a picture's edges would seldom be in one.
_GREY = 0.5
_REEXPOSED = 0.25  # The share of crops at another gain and offset.


class LabelledBatch(NamedTuple):
    input: Tensor
    labels: Tensor
    """(crops, height, width): each pixel's class, counted from 1, or 0 where it has none."""
    inside: Tensor | None = None
    """Of the same shape: false where a crop hangs over its picture."""


class LabelledSampler(Sampler):
    """Its crops are at the network's working size."""

    gpu_pixels = 1 << 18
    zoom = 1.4

    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        super().__init__(config, cache, device)
        arch, train = config.model, config.train
        self._step, self._mean = arch.shrink / arch.cached_shrink, fmean(arch.means or [_GREY])
        span = round(train.crop * self._step * self.zoom)
        self._span = min(span, longest := max(cache.largest))
        largest = [longest] * 2 if max(config.masks.turns) >= 4 else cache.largest
        self._largest = [math.ceil(length * self.zoom / self._step) for length in largest]
        self._needs = np.power(config.masks.shares, -0.5).cumsum()
        layers = {"input": Layer(arch.channels, _GREY), "labels": Layer(1, 0, torch.uint8)}
        self._stock = Stock(cache, layers, self._read, (train.batch, span), device)

    def renew(self, seed: list[int]) -> None:
        self._stock.renew(
            self.config.train.batch * (self.config.train.crop * self._step) ** 2, seed
        )

    def choose(self, step: int, chances: Chances) -> Numbers:
        crop, buffer = self.config.train.crop, self._stock.buffer
        # Left as it is, a crop is shrunk as the network will do it. Zooming must not only blur.
        varied = chances.random() >= _PLAIN
        methods = np.where(varied, chances.below(2) + (self._step == 1), _BILINEAR)[:, None, None]
        zooms = self._step * self.zoom ** (varied * chances.uniform(-1, 1))
        sides = (crop * zooms).round().astype(int)
        examples, tops = zip(*map(self._placed, sides.tolist(), chances.each()), strict=True)
        spans = np.minimum([each.size for each in examples], sides.clip(max=self._span)[:, None])
        sizes = (spans / zooms[:, None]).round().clip(1, crop).astype(int)
        turns = np.array(chances.among(self.config.masks.turns))

        steps, scales = turned_steps(sizes, crop, turns), (spans / sizes)[..., None]
        middles = (steps + 0.5) * scales
        middles = np.where(methods == _NEAREST, np.floor(middles), middles - 0.5)
        reaches = np.where(methods == _SMOOTH, np.maximum(scales, 1), 1)
        labelled = ((steps + chances.uniform(0.3, 0.7, 2, 1)) * scales).astype(int)
        window = np.arange(self._span if buffer.holds else spans.max())  # A graph needs one size.
        within = np.where(window < spans[..., None], window, -1), np.where(steps < 0, -1, labelled)
        places = np.dstack(within)
        places = np.where(places < 0, -1, places + np.array(tops)[..., None])
        lines = buffer.lines(examples, 0 * turns, places, turns)
        return trimmed(lines[..., len(window) :], self._largest) | {
            "window": lines[..., : len(window)],
            "middles": swapped(middles, turns).astype(np.float32),
            "reaches": swapped(reaches, turns).astype(np.float32),
            **self._lighting(chances),
        }

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> Any:
        buffer, (rows, columns) = self._stock.buffer, (chosen["rows"], chosen["columns"])
        (x,) = buffer.gather(chosen["window"][:, 0], chosen["window"][:, 1], "input")
        (labels,) = buffer.gather(rows, columns, "labels")
        x = self._relit(zoomed(x, chosen), chosen).clamp_(-HEADROOM, 1 + HEADROOM)
        inside = (rows[..., None] >= 0) & (columns[:, None] >= 0)
        x = x.where(inside[:, None], _GREY).contiguous(memory_format=torch.channels_last)
        return LabelledBatch(x, labels[:, 0], inside)

    def _relit(self, x: Tensor, chosen: dict[str, Tensor]) -> Tensor:
        gamma, contrast, offset = chosen["terms"]
        x = x * contrast + (1 - contrast) * self._mean
        x = (x.abs() + 1e-6).log_().mul_(gamma).exp_().copysign_(x).mul_(chosen["gains"])
        return x.add_(offset)

    def whole(self, example: LabelledExample, chances: Chances) -> Any:
        """At the size that the cache keeps."""
        x, labels = map(as_tensor, self._read(example, 0, np.s_[:, :]).values())
        return LabelledBatch(adapted(x, self.config.model.channels), labels[:, 0])

    def _read(self, example: Any, _: int, area: Area) -> Layers:
        x = example.conversion.enter(example.input[area], example.conversion.passes[0].source)
        if x.shape[2] > (channels := self.config.model.channels):
            x = as_values(adapted(as_tensor(x), channels))
        return {"input": x, "labels": example.target[area][..., :1]}

    def _placed(self, side: int, rng: np.random.Generator) -> tuple[Example, tuple[int, int]]:
        """An example, and a crop's corner in it."""
        examples: list[Any] = self._stock.examples
        if rng.random() < _RARE:
            wanted = 1 + self._needs.searchsorted(rng.random() * self._needs[-1])
            for other in (examples[n] for n in rng.integers(len(examples), size=_TRIES)):
                if len(places := other.anchors[other.anchors[:, 2] == wanted]):
                    return other, replace(other, anchors=places).random_corner(side, rng)
        return self._anywhere(examples[rng.integers(len(examples))], side, rng)

    def _anywhere(
        self, example: LabelledExample, side: int, rng: np.random.Generator
    ) -> tuple[Example, tuple[int, int]]:
        """That holds something labelled."""
        overhang = _OVERHANG * side
        top, left = (
            max(min(int(rng.uniform(-overhang, max(room, 0) + overhang)), room), 0)
            for room in (length - side for length in example.size)
        )
        labelled = len(example.square((top, left), side).anchors)
        return example, (top, left) if labelled else example.random_corner(side, rng)

    def _lighting(self, chances: Chances) -> Numbers:
        """Faint contrast would drown in a change of exposure, so it gets less of one."""
        arch, lit = self.config.model, (chances.random() >= _PLAIN)[:, None]
        strength = min(2 * fmean(arch.spreads or [0.25]) / max(abs(self._mean), 1e-6), 1)
        changes = chances.uniform(-_LIGHT, _LIGHT, 3) * [strength, strength, 0.5]
        gamma, gain, contrast = np.exp(lit * changes).T
        tints = np.exp(lit * strength * chances.uniform(-_TINT, _TINT, arch.channels))
        # A photograph's exposure is set by its camera.
        photographs = arch.channels == 3 and self.config.input.ranges.keys() == {"uint8"}
        wide = lit[:, 0] & (chances.random() < _REEXPOSED * (not photographs))
        gain = np.where(wide, MOST_GAIN ** (strength * chances.uniform(-1, 1)), gain)
        offset = wide * strength * MOST_OFFSET * chances.uniform(-0.5, 1)
        gains = (gain[:, None] * tints).astype(np.float32)[..., None, None]
        return {"terms": per_crop(gamma, contrast, offset), "gains": gains}


def zoomed(x: Tensor, chosen: dict[str, Tensor]) -> Tensor:
    """The crops, from their windows."""
    down, across = (
        _zoom(
            chosen["window"][:, axis],
            chosen["middles"][:, axis, :length],
            chosen["reaches"][:, axis],
        )
        for axis, length in enumerate(chosen[name].shape[1] for name in ("rows", "columns"))
    )
    lines = (down @ x.permute(0, 2, 3, 1).flatten(2)).unflatten(2, (-1, x.shape[1]))
    x = (lines.transpose(2, 3).flatten(1, 2) @ across.mT).unflatten(1, (-1, x.shape[1]))
    return x.permute(0, 2, 1, 3)


def _zoom(lines: Tensor, middles: Tensor, reaches: Tensor) -> Tensor:
    """For each crop, the matrix that zooms one axis. Its rows are triangles."""
    distances = torch.arange(lines.shape[1], device=lines.device) - middles[..., None]
    shares = (1 - distances.abs_() / reaches[..., None]).relu_().mul_(lines[:, None] >= 0)
    return shares.div_(shares.sum(2, keepdim=True).clamp_(min=1e-6))
