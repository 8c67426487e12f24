"""Giving a picture back through the latent and the switches."""

import numpy as np

from segtool.data import charts
from segtool.data.batches import Batch, Sample
from segtool.data.example import Example
from segtool.images.metrics import psnr
from segtool.model.network import Network
from segtool.tasks.picture_task import PictureTask, log_per_crop
from segtool.tasks.protocol import Loss, Model

_ROUNDING = 1e-6  # About the squared error of rounding to 8 bits. Less is worth little.


class Reconstruct(PictureTask):
    faithful = True
    dimmest = 1 / 8  # Its error is a share of the range, so a dim frame would drown in it.

    def cropped(self, examples: list[Example], side: int, rng: np.random.Generator) -> Sample:
        """Of the synthetic crops, half are recoloured and half are from charts."""
        sample, chance = super().cropped(examples, side, rng), rng.random()
        if chance >= self.config.train.synthetic:
            return sample
        height, width, channels = sample.input.shape
        if chance < self.config.train.synthetic / 2:
            chart = charts.chart(int(rng.integers(charts.COUNT)))
            rows, columns = (
                (rng.integers(len(chart)) + np.arange(n)) % len(chart) for n in (height, width)
            )
            order = rng.permutation(3)[np.arange(channels) % 3]
            return Sample(
                _mixed(chart.take(rows, 0).take(columns, 1), np.eye(3, dtype=np.float32)[:, order])
            )
        colour = np.eye(channels, dtype=np.float32)[:, rng.permutation(channels)] - 1 / channels
        mixed = _mixed(sample.input, 1 / channels + (1 + 3 * rng.random()) * colour)
        return sample._replace(input=mixed.clip(0, 1))

    def loss(self, model: Model, batch: Batch) -> Loss:
        return log_per_crop((model(batch.input) - batch.target).square(), batch.weight, _ROUNDING)

    def fault(self, network: Network, batches: list[Batch], settled: bool) -> str | None:
        """The linear lane alone gives a fair picture, which would hide a dead pooled lane."""
        shape = self.config.model
        if settled and shape.linear and shape.pooling == "max":
            alone = self.validate(lambda x: network(x, rounds=0), batches[:3])
            if alone < psnr(10 * _ROUNDING) and self.validate(network, batches[:3]) < alone + 0.01:
                return "collapsed: its pooled lane adds nothing to its linear one"
        return super().fault(network, batches, settled)


def _mixed(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)
