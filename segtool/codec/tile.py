"""Up to three channels of a tile, through either pyramid and into a stream, or out of one."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from segtool.codec import lossy, wavelet
from segtool.codec.context import FRACTION, passes
from segtool.codec.exact import ExactLevel
from segtool.codec.lossy import LossyLevel
from segtool.codec.ranks import Ranked, key_type, order_of, ranked, values_of
from segtool.codec.stream import LARGEST, Stream
from segtool.codec.wavelet import Size
from segtool.devices import CPU
from segtool.model.network import Network
from segtool.model.odds import Odds
from segtool.model.runner import Runner
from segtool.ops.arguments import Sites

Result = TypeVar("Result")

FINENESS = 256
"""A range's number of steps is stored in this many parts of one."""
_COARSEST_SIDE, _AXIS_UNIT, _GAIN_UNIT = 16, 511, 8


class Analysed(NamedTuple):
    """A picture's wavelet, for a step of its whole range."""

    axes: np.ndarray
    """Whole numbers: see `_AXIS_UNIT`."""
    lows: list[Tensor]
    """After the first level, and after the last."""
    bands: list[list[Tensor]]


class Stage(nn.Module):
    """Gives a part of the work its own row in a table of timings."""

    def forward(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return work(*arguments)


class TileCoder(nn.Module):
    """All but the SegNet runs on the CPU, wherever the network is."""

    def __init__(self, network: Network, precision: str) -> None:
        super().__init__()
        self.wavelet, self.context, self.odds = Stage(), Stage(), network.odds
        self.rounding, self.entropy = Stage(), Stage()
        self.mender, odds = network, cast(dict[str, Odds], network.odds)
        self._layers = {way: each.in_integers(CPU) for way, each in odds.items()}
        self._runners = Runner(network, "float32"), Runner(network, precision)

    def exact(
        self,
        stream: Stream,
        pixels: np.ndarray | None,
        shape: tuple[int, ...],
        kind: np.dtype,
        colour: bool,
    ) -> np.ndarray:
        """Of that (H, W, C) `shape` and `kind`. The pixels are None where the stream reads."""
        height, width, channels = shape
        given = None if pixels is None else ranked(pixels, colour)
        found = _described(stream, given, shape, key_type(kind), colour)
        merged = np.zeros((channels, height, width), np.int32) if given is None else given.merged
        self._ranks(stream, torch.from_numpy(merged)[None], found)
        out = np.empty(shape, kind) if pixels is None else pixels
        for c, (place, dark) in enumerate(
            zip(order_of(channels, colour), found.darks, strict=True)
        ):
            ranks = merged[c] + dark
            if dark:
                known = None if given is None else given.ranks[c][merged[c] == 0]
                ranks[merged[c] == 0] = stream.choices(known, int((merged[c] == 0).sum()), dark + 1)
            if pixels is None:
                out[..., place] = values_of(found.tables[c % len(found.tables)], kind).take(ranks)
        return out

    def analysed(self, x: Tensor) -> Analysed:
        """Of (H, W, C) values from 0 to 1."""
        return Analysed(*self.wavelet(_analysed, x))

    def lossy(
        self,
        stream: Stream,
        given: Analysed | None,
        shape: tuple[int, ...],
        fineness: int,
        rough: bool,
    ) -> Tensor:
        """The decoded (H, W, C) values. If they may be `rough`, the SegNet runs in 16 bits."""
        sizes, channels, steps = _sizes((shape[0], shape[1])), shape[2], fineness / FINENESS
        axes = np.eye(channels) * _AXIS_UNIT if given is None else given.axes
        if channels > 1:
            stored = [stream.number(int(n) + _AXIS_UNIT, 2 * _AXIS_UNIT + 1) for n in axes.flat]
            axes = np.reshape(stored, axes.shape) - _AXIS_UNIT
        coarsest = None if given is None else (given.lows[1][0] * steps).round().int().numpy()
        parts = [
            stream.smooth(c, sizes[-1])
            for c in ([None] * channels if coarsest is None else coarsest)
        ]
        low = torch.from_numpy(np.stack(parts))[None].long() << FRACTION
        whole_steps = torch.tensor([fineness * (1 << FRACTION) // FINENESS], dtype=torch.int32)
        for depth in reversed(range(len(sizes) - 1)):
            values = None if given is None else [band * steps for band in given.bands[depth]]
            bands = self._bands(stream, values, low, sizes[depth], whole_steps, depth)
            if depth:
                low = self.wavelet(wavelet.join, low, [band.long() << FRACTION for band in bands])
        finest = [low / (1 << FRACTION), *(band.float() for band in bands)]
        right = (
            None if given is None else [part * steps for part in (given.lows[0], *given.bands[0])]
        )
        self._mend(stream, finest, right, steps, self._runners[rough])
        stream.check()
        return self.wavelet(_synthesised, finest, axes / (_AXIS_UNIT * steps))

    def _odds(self, way: str, number: int, sites: Sites) -> Tensor:
        whole: Tensor = self.odds[way](number, [sites], self._layers[way])[0]
        return whole

    def _ranks(self, stream: Stream, picture: Tensor, found: Ranked) -> None:
        """Fills `picture` in, if the stream reads."""
        sizes, tops = _sizes((picture.shape[2], picture.shape[3])), found.tops
        facts = [torch.tensor([numbers], dtype=torch.int32) for numbers in (tops, found.follows)]
        coarsest = picture[0, :, :: 1 << len(sizes) - 1, :: 1 << len(sizes) - 1].numpy()
        for channel in np.flatnonzero(tops):
            known = None if stream.reads else coarsest[channel]
            coarsest[channel] = stream.smooth(known, sizes[-1]).clip(0, tops[channel])
        for depth in reversed(range(len(sizes) - 1)):
            level = self.context(
                ExactLevel, picture[..., :: 1 << depth, :: 1 << depth], *facts, depth
            )
            for p in (p for p in passes(len(tops)) if tops[p.channel]):
                sites, pixels, base = level.open(p)
                if not pixels.numel():
                    continue
                guess, base = self._odds("exact", p.number, sites), base.contiguous()
                known = None if stream.reads else (pixels - base).numpy().ravel()
                given = known, guess.numpy(), base.numpy().ravel(), tops[p.channel]
                values = torch.from_numpy(self.entropy(stream.values, *given)).view_as(base)
                if stream.reads:
                    pixels.copy_((base + values).clamp_(0, tops[p.channel]))
                self.context(level.context.note, sites, values, guess[0].view_as(base))

    def _bands(
        self,
        stream: Stream,
        given: list[Tensor] | None,
        low: Tensor,
        size: Size,
        steps: Tensor,
        depth: int,
    ) -> list[Tensor]:
        """One level's whole numbers. A band with next to nothing in it is passed over."""
        bands = [
            low.new_zeros(*low.shape[:2], *s, dtype=torch.int32) for s in wavelet.band_sizes(size)
        ]
        level = self.context(LossyLevel, low, bands, steps, depth)
        for p in passes(low.shape[1]):
            wanted = None if given is None else given[p.band][:, p.channel]
            if p.phase == 0:
                counts = stream.number(wanted is not None and _is_worth_coding(wanted), 2)
            if not counts or not (opened := level.open(p))[1].numel():
                continue
            (sites, view), known = opened, None
            guess = self._odds("lossy", p.number, sites)
            if wanted is not None:
                known = (
                    self.rounding(lossy.chosen, p.of(wanted).flatten(), guess)
                    .clamp_(-LARGEST, LARGEST)
                    .numpy()
                )
            values = torch.from_numpy(self.entropy(stream.values, known, guess.numpy()))
            view.copy_(values := values.view_as(view))
            self.context(level.context.note, sites, values, guess[0].view_as(view))
        return bands

    def _mend(
        self,
        stream: Stream,
        parts: list[Tensor],
        right: list[Tensor] | None,
        steps: float,
        runner: Runner,
    ) -> None:
        """Adds as much of each correction as the encoder found best, so none can do harm."""

        def corrections() -> list[Tensor]:
            def mender(x: Tensor) -> Tensor:
                return runner(x.to(self.mender.device)).cpu().nan_to_num_()

            return lossy.corrections(mender, parts[0], parts[1:], torch.full((1, 1, 1, 1), steps))

        added, gains = None, np.zeros((len(parts), parts[0].shape[1]), int)
        if right is not None:
            added = corrections()
            for row, more, ours, best in zip(gains, added, parts, right, strict=True):
                fit = (more * (best - ours)).sum((0, 2, 3)) / (more.square().sum((0, 2, 3)) + 1e-9)
                row[:] = (
                    (fit * _GAIN_UNIT).nan_to_num().round().clamp(0, 2 * _GAIN_UNIT - 1).numpy()
                )
        gains = np.reshape([stream.number(n, 2 * _GAIN_UNIT) for n in gains.flat], gains.shape)
        if gains.any():
            shares = torch.from_numpy(gains / _GAIN_UNIT).float()[..., None, None]
            for part, more, share in zip(parts, added or corrections(), shares, strict=True):
                part.addcmul_(more, share)


def _sizes(size: Size) -> list[Size]:
    """Of the picture, and after each level. There is always one."""
    sizes = [size]
    while len(sizes) == 1 or max(sizes[-1]) > _COARSEST_SIDE:
        sizes.append((sizes[-1][0] + 1 >> 1, sizes[-1][1] + 1 >> 1))
    return sizes


def _described(
    stream: Stream, given: Ranked | None, shape: tuple[int, ...], keys: np.dtype, colour: bool
) -> Ranked:
    """All but the ranks themselves."""
    tables, channels = [], shape[2]
    for number in range(1 if colour else channels):
        gaps = None if given is None else np.diff(given.tables[number], prepend=keys.type(0))
        tables.append(stream.array(gaps, keys, shape[0] * shape[1] * channels).cumsum(dtype=keys))
    darks = [stream.number(given and given.darks[c], 16) for c in range(channels)]
    follows = [0, *(stream.number(given and given.follows[c], 2) for c in range(1, channels))]
    found = Ranked(np.empty(0), tables, darks, follows)
    if min(found.tops) < 0:
        raise ValueError("it has no values")
    return found


def _is_worth_coding(band: Tensor) -> bool:
    """Whether it would take more error away than its first few values cost."""
    return bool(band.square().sub_(1).relu_().sum() > 1)


def _analysed(x: Tensor) -> tuple[np.ndarray, list[Tensor], list[list[Tensor]]]:
    axes = (lossy.colour_axes(x.numpy()) * _AXIS_UNIT).round()
    inverse = torch.from_numpy(np.linalg.inv(axes.T / _AXIS_UNIT)).float()
    lows, levels = [(inverse @ x.flatten(0, 1).T).view(1, -1, *x.shape[:2])], []
    for _ in _sizes((x.shape[0], x.shape[1]))[1:]:
        low, bands = wavelet.split(lows[-1])
        lows.append(low)
        levels.append(bands)
    return axes, [lows[1], lows[-1]], levels


def _synthesised(parts: list[Tensor], axes: np.ndarray) -> Tensor:
    x = wavelet.join(parts[0], parts[1:])[0]
    return (torch.from_numpy(axes.T).float() @ x.flatten(1)).view_as(x).permute(1, 2, 0)
