"""Of the synthetic crops, half are recoloured and half are from charts."""

import numpy as np
from torch import Tensor

from segtool.data.chances import Chances
from segtool.data.example import Example
from segtool.images.values.conversion import Channels, Conversion, Pass
from segtool.images.values.levels import BYTE
from segtool.tasks.parts import Numbers, per_crop
from segtool.tasks.pictures.sampler import PictureBatch, PictureSampler
from segtool.tasks.reconstruct import charts


class SyntheticSampler(PictureSampler):
    def fixed(self) -> list[Example]:
        channels = self.config.model.channels
        count = charts.COUNT * bool(self.config.train.synthetic)
        trip = Pass(*[Channels(0, channels, BYTE)] * 2)
        conversion = Conversion(passes=(trip,), dtype="uint8", colour=False, headroom=0)
        drawn = (
            charts.chart(n).take(n + np.arange(channels), 2, mode="wrap") for n in range(count)
        )
        self._charts = [Example(chart, None, None, conversion) for chart in drawn]
        return self._charts

    def choose(self, step: int, chances: Chances) -> Numbers:
        if not (share := self.config.train.synthetic):
            return super().choose(step, chances)
        (luck, strengths), channels = chances.random(2).T, self.config.model.channels
        charted, changed = luck < share / 2, luck < share
        pairs = zip(chances.among(self.stock.examples), chances.among(self._charts), strict=True)
        examples = [pair[chart] for pair, chart in zip(pairs, charted.tolist(), strict=True)]
        mixes = _recolouring(chances.random(channels).argsort(), strengths * ~charted)
        mixes[~changed], limit = np.eye(channels), np.where(changed, 0, np.inf)
        terms = {"mixes": mixes.astype(np.float32), "ends": per_crop(-limit, 1 + limit)}
        return self.choose_from(examples, step, chances) | terms

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> PictureBatch:
        batch = super().cut(chosen, chances)
        if "mixes" not in chosen:
            return batch
        pixels = batch.input.permute(0, 2, 3, 1)
        x = (pixels.flatten(1, 2) @ chosen["mixes"]).view(pixels.shape).permute(0, 3, 1, 2)
        return batch._replace(input=x.clamp_(*chosen["ends"]), target=x)


def _recolouring(orders: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Matrices that put the channels in those orders, with colours up to four times as strong."""
    channels = orders.shape[-1]
    colour = np.eye(channels)[orders].swapaxes(-1, -2) - 1 / channels
    return 1 / channels + (1 + 3 * strengths[:, None, None]) * colour
