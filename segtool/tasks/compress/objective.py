"""The bits that each pyramid takes, and the error that is left after mending."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from segtool.codec import lossy, wavelet
from segtool.codec.context import FRACTION, Pass, passes
from segtool.codec.distribution import bits
from segtool.codec.exact import ExactLevel
from segtool.codec.lossy import LossyLevel
from segtool.images.picture import as_values
from segtool.images.sheet import Panel
from segtool.model.network import Network
from segtool.ops.arguments import Sites
from segtool.tasks.compress.sampler import CodecBatch
from segtool.tasks.parts import Loss, Metric, Objective

_LEVELS = 3  # Coarser ones hold few values, and are much like the third.
_LEAST = 0.05, 0.5, 0.002  # In the logs of lossy bits, exact bits and error: less is worth little.


class Costs(NamedTuple):
    """For each crop, per value."""

    lossy_bits: Tensor
    exact_bits: Tensor
    error: Tensor
    """Squared, in steps."""

    def share_of(self, raw_bits: Tensor) -> Tensor:
        lossy_bits = self.lossy_bits + self.error / lossy.PRICE
        return ((lossy_bits + 0.01) * (self.exact_bits + 0.01)).sqrt() / raw_bits


class CodecObjective(Objective):
    metric = Metric("compression", "compression", "to 1", crops="training crops, at any quality")

    def loss(self, model: Any, batch: CodecBatch) -> Loss:
        costs = _costs(model, batch)
        terms = ((cost + least).log().mean() for cost, least in zip(costs, _LEAST, strict=True))
        # The optimiser needs a gradient for the channels that these pictures lack, too.
        used = len(passes(batch.picture.shape[1]))
        idle = [
            w.flatten()[0] for odds in model.odds.values() for w in [*odds.parameters()][3 * used :]
        ]
        objective = torch.stack([*terms]).sum() + (0 * torch.stack(idle).sum() if idle else 0)
        share = costs.share_of(batch.raw_bits).detach().log().mean().exp()
        return Loss(share, torch.ones_like(share), objective)

    def score(self, loss: float, tally: Tensor) -> float:
        return 1 / loss if loss else 0.0

    def validate(self, model: Any, held_out: list[CodecBatch]) -> float:
        return 1 / geometric_mean(float(_costs(model, b).share_of(b.raw_bits)) for b in held_out)

    def fault(self, network: Network, held_out: list[CodecBatch], settled: bool) -> str | None:
        costs = _costs(network, batch := held_out[0])
        if settled and costs.exact_bits > batch.raw_bits + 2:
            return "diverged: its codes would be larger than the raw pictures"
        return None

    def preview(self, model: Any, batch: CodecBatch) -> list[Panel]:
        _, plain = _lossy(model, batch)
        added = lossy.corrections(model, plain[0], plain[1:], batch.steps)
        mended = [part + more for part, more in zip(plain, added, strict=True)]
        pictures = batch.picture, *(wavelet.join(low, bands) for low, *bands in (plain, mended))
        shown = ((batch.axes.mT @ x.flatten(2)).view_as(x) / batch.steps for x in pictures)
        return [*zip(("input", "decoded", "mended"), map(as_values, shown), strict=True)]


def _costs(model: Any, batch: CodecBatch) -> Costs:
    (lossy_bits, plain), exact_bits = _lossy(model, batch), _exact(model, batch)
    low, bands = wavelet.split(batch.picture)
    added = lossy.corrections(model, plain[0], plain[1:], batch.steps)
    parts = zip([low, *bands], plain, added, strict=True)
    error = torch.stack([(ours - right + more).square().sum((2, 3)) for right, ours, more in parts])
    weights = batch.present / (batch.present.sum(1, keepdim=True) * batch.picture[0, 0].numel())
    return Costs(*((sums * weights).sum(1) for sums in (lossy_bits, exact_bits, error.sum(0))))


def _lossy(model: Any, batch: CodecBatch) -> tuple[Tensor, list[Tensor]]:
    """The bits in each channel of each crop, and the finest level as it would be decoded.

    All levels go through a pass together, so each sees a coarser picture that was simply rounded.
    """
    low, pyramid, levels = batch.picture, [], list[LossyLevel]()
    for _ in range(_LEVELS):
        low, bands = wavelet.split(low)
        pyramid.append(bands)
    steps = (batch.steps.flatten() * (1 << FRACTION)).round().int()
    rough = low = lossy.rounded(low)
    for depth, bands in reversed([*enumerate(pyramid)]):
        levels.append(LossyLevel((rough * (1 << FRACTION)).round().int(), bands, steps, depth))
        rough = wavelet.join(rough, [*map(lossy.rounded, bands)]) if depth else rough
    tally = _Tally(model.odds["lossy"], low.device)
    for p in passes(low.shape[1]):
        sites, views = zip(*(level.open(p) for level in levels), strict=True)
        whole = tally.predict(p, sites)
        values = lossy.chosen(_joined(views), whole)
        for view, part in zip(views, tally.note(levels, sites, values), strict=True):
            view.copy_(part)
    for bands in pyramid[:0:-1]:
        low = wavelet.join(low, bands)
    return tally.bits(), [low, *pyramid[0]]


def _exact(model: Any, batch: CodecBatch) -> Tensor:
    pictures = (batch.ranks[..., :: 1 << depth, :: 1 << depth] for depth in range(_LEVELS))
    levels = [ExactLevel(x, batch.tops, batch.follows, depth) for depth, x in enumerate(pictures)]
    tally, bounds = _Tally(model.odds["exact"], batch.ranks.device), []
    for p in passes(batch.ranks.shape[1]):
        sites, views, bases = zip(*(level.open(p) for level in levels), strict=True)
        tally.predict(p, sites)
        tally.note(levels, sites, (pixels := _joined(views)) - _joined(bases))
        tops = batch.tops[:, p.channel].index_select(0, tally.crops(sites))
        bounds.append((pixels == 0).float() - (pixels == tops).float())
    return tally.bits(torch.cat(bounds))


class _Tally:
    """Takes each pass over several levels at once, and adds up the bits at the end."""

    def __init__(self, odds: Any, device: torch.device) -> None:
        self._odds_of, self._layers = odds, odds.in_integers(device)
        self._crops: dict[tuple[int, ...], Tensor] = {}
        self._odds, self._values, self._owners = list[Tensor](), list[Tensor](), list[Tensor]()

    def crops(self, sites: Sequence[Sites]) -> Tensor:
        """The number of the crop that each site is in."""
        if (counts := tuple(s.rows * s.columns for s in sites)) not in self._crops:
            numbers = torch.arange(sites[0].images, device=sites[0].sheet.device)[:, None]
            self._crops[counts] = _joined([numbers.expand(-1, count) for count in counts])
        return self._crops[counts]

    def predict(self, p: Pass, sites: Sequence[Sites]) -> Tensor:
        self._whole, real = self._odds_of(p.number, sites, self._layers)
        self._odds.append(real)
        self._shape = p.channel + 1, sites[0].images
        self._owners.append(self.crops(sites) + p.channel * sites[0].images)
        return self._whole

    def note(self, levels: Sequence[Any], sites: Sequence[Sites], values: Tensor) -> list[Tensor]:
        """Gives each level's part of the values."""
        self._values.append(values)
        counts, parts = [s.images * s.rows * s.columns for s in sites], []
        splits = values.split(counts), self._whole[0].split(counts)
        for level, s, part, mean in zip(levels, sites, *splits, strict=True):
            parts.append(part.view(s.images, s.rows, s.columns))
            level.context.note(s, parts[-1], mean.view_as(parts[-1]))
        return parts

    def bits(self, bounds: Tensor | None = None) -> Tensor:
        """(crops, channels)"""
        mean, spread, shape = torch.cat(self._odds, 1)
        each = bits(torch.cat(self._values) - mean, spread, shape, bounds)
        sums = each.new_zeros(self._shape).flatten().index_add(0, torch.cat(self._owners), each)
        return sums.view(self._shape).T


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])
