"""Giving a picture back through the latent and the switches."""

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data import charts
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.crop_buffer import Piece
from segtool.data.example import Example
from segtool.images.values.metrics import psnr
from segtool.model.network import Network
from segtool.tasks.picture_sampler import Numbers, PictureSampler, per_crop, wrapped
from segtool.tasks.picture_task import PictureTask, log_per_crop
from segtool.tasks.protocol import Loss, Model, Sampler

_ROUNDING = 1e-6  # About the squared error of rounding to 8 bits. Less is worth little.


class Reconstruct(PictureTask):
    faithful = True
    dimmest = 1 / 8  # Its error is a share of the range, so a dim frame would drown in it.

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if share := config.train.synthetic:
            harder = (
                f"training crops, {share:.0%} of them made harder: charts, text and strong colours"
            )
            self.metric = self.metric._replace(crops=harder)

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
        mixed = _mixed(sample.input, _recolouring(rng.permutation(channels), rng.random()))
        return sample._replace(input=mixed.clip(0, 1))

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        if not self.config.train.synthetic:
            return super().sampler(cache, rng, device)
        channels = np.arange(self.config.model.channels)
        drawn = (charts.chart(n)[..., (n + channels) % 3] for n in range(charts.COUNT))
        fixed = [Piece({"input": chart, "weight": np.ones(chart.shape, bool)}) for chart in drawn]
        return _SyntheticSampler(self, cache, rng, device, fixed)

    def loss(self, model: Model, batch: Batch) -> Loss:
        return log_per_crop((model(batch.input) - batch.target).square(), batch.weight, _ROUNDING)

    def fault(self, network: Network, batches: list[Batch], settled: bool) -> str | None:
        """The linear branch alone gives a fair picture, which would hide a dead pooled branch."""
        shape = self.config.model
        if settled and shape.linear and shape.pooling == "max":
            alone = self.validate(lambda x: network(x, rounds=0), batches[:3])
            if alone < psnr(10 * _ROUNDING) and self.validate(network, batches[:3]) < alone + 0.01:
                return "collapsed: its pooled branch adds nothing to its linear one"
        return super().fault(network, batches, settled)


class _SyntheticSampler(PictureSampler):
    """Its buffer's fixed pieces are the charts."""

    def choose(self, step: int, rng: np.random.Generator) -> Numbers:
        chosen, config = super().choose(step, rng), self.task.config
        count, share, channels = config.train.batch, config.train.synthetic, config.model.channels
        chances, strengths = rng.random((2, count, 1, 1))
        charted, changed = chances[:, 0] < share / 2, chances < share
        drawn = wrapped(self.buffer, rng.integers(self.buffer.fixed, size=count), chosen, rng)
        orders = rng.random((count, channels)).argsort()
        mixes = _recolouring(orders, strengths * ~charted[..., None])
        limit = np.where(changed.ravel(), 0, np.inf)
        return {name: np.where(charted, drawn[name], chosen[name]) for name in chosen} | {
            "mixes": np.where(changed, mixes, np.eye(channels)).astype(np.float32)[..., None, None],
            "ends": per_crop(-limit, 1 + limit),
        }

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        batch = super().cut(chosen, generator)
        x = torch.zeros_like(batch.input)
        for channel, mix in zip(batch.input.split(1, 1), chosen["mixes"].unbind(1), strict=True):
            x.addcmul_(channel, mix)
        return batch._replace(input=x.clamp_(*chosen["ends"]), target=x)


def _recolouring(orders: np.ndarray, strengths: np.ndarray | float) -> np.ndarray:
    """Matrices that put the channels in those orders, with colours up to four times as strong."""
    channels = orders.shape[-1]
    colour = np.eye(channels, dtype=np.float32)[orders].swapaxes(-1, -2) - 1 / channels
    return 1 / channels + (1 + 3 * strengths) * colour


def _mixed(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:2], -1)
