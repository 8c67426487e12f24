"""One plane of an image file as bytes: exactly, within an error, or to a PSNR."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from isal import isal_zlib
from torch import Tensor

from segtool.codec.aiming import Trial, aimed
from segtool.codec.context import GROUP
from segtool.codec.snapping import snapped
from segtool.codec.stream import Stream
from segtool.codec.tile import FINENESS, Analysed, TileCoder
from segtool.config.aim import Aim
from segtool.devices import CPU
from segtool.images.formats.palette import in_use
from segtool.images.picture import Picture, largest_float
from segtool.images.series import Series
from segtool.images.values.conversion import keep_from
from segtool.images.values.levels import Range
from segtool.images.values.tensors import as_floats, sent_picture

_TILE_SIDE, _SAMPLED = 1536, 1 << 16
_FINEST_LOSSY = 2.0  # A step, in whole values. With a finer one, exact may well be smaller.
_NEAR = 2  # And so it may if deflate takes under this many times the lossy size.
_WIDEST = 1e38
_DRAWN = 1 / 6  # A tile that deflates to this share of its bytes is tried both ways.

Piece = tuple[slice, slice, slice]


class Coded(NamedTuple):
    data: bytes
    picture: Picture
    """As it decodes."""
    error: float = 0.0
    """The mean square, in ranges, of the values that show."""
    values: int = 1
    """How many do."""


class Kept(NamedTuple):
    """What a lossy plane has besides its wavelets."""

    ends: np.ndarray
    """The least and greatest of the values that are rounded."""
    places: np.ndarray
    """Packed bits, or none at all: which values are no data, or far out of range."""
    values: np.ndarray


class PlaneCoder(TileCoder):
    @torch.inference_mode()
    def encode(self, picture: Picture, series: Series, scale: Range, aim: Aim) -> Coded:
        """`scale` is the range that a PSNR is measured in. A TIFF's palette has no colours for
        values that have changed."""
        if (
            aim.psnr
            and not series.tiff.indexed
            and (coded := self._to_psnr(picture, series, scale, aim.psnr))
        ):
            return coded
        if not aim.max_error or series.tiff.indexed:
            return Coded(self._exactly(picture, series), picture, 0, _shown(picture))
        near = replace(picture, pixels=snapped(picture, aim.max_error), entries=None)
        error = _error(near, picture, [*pieces(series)], scale.span)
        if not error:  # Only what is transparent would change.
            return self.encode(picture, series, scale, Aim())
        return Coded(self._exactly(near, series), near, error, _shown(picture))

    @torch.inference_mode()
    def decode(self, data: bytes, series: Series) -> Picture:
        """Raises ValueError for what `encode` cannot have made."""
        stream = Stream(data)
        picture = self._around(stream, None, series)
        if fineness := stream.count(None):
            return self._rounded(stream, picture, series, _kept(stream, None, series), fineness)
        if picture.entries is not None:
            colours = stream.array(None, series.dtype, 256 * series.channels)
            return replace(
                picture,
                pixels=colours.reshape(-1, series.channels).take(picture.entries, 0, mode="clip"),
            )
        return replace(picture, pixels=self._all(stream, None, series, series.colour))

    def _exactly(self, picture: Picture, series: Series) -> bytes:
        colours = None if picture.entries is None else in_use(picture.pixels, picture.entries)
        around = replace(picture, entries=None) if colours is None else picture
        self._around(stream := Stream(), around, series)
        stream.count(0)
        if colours is None:
            self._all(stream, picture.pixels, series, series.colour)
        else:
            stream.array(colours, series.dtype, 256 * series.channels)
        return self._finished(stream)

    def _finished(self, stream: Stream) -> bytes:
        data: bytes = self.entropy(stream.finish)
        return data

    def _all(
        self,
        stream: Stream,
        given: np.ndarray | None,
        series: Series,
        colour: bool,
        drawn: float = _DRAWN,
    ) -> np.ndarray:
        out = np.empty((*series.size, series.channels), series.dtype) if given is None else given
        for piece in pieces(series):
            part, is_colour = out[piece], colour and not piece[2].start
            known = None if given is None else part
            deflated = known is not None and self._deflates_better(part, is_colour, drawn)
            if stream.number(deflated, 2):
                found = stream.array(None if known is None else part.ravel(), part.dtype, part.size)
            else:
                found = self.exact(stream, known, part.shape, part.dtype, is_colour)
            stream.check()
            if given is None:
                part[...] = found.reshape(part.shape)
        return out

    def _deflates_better(self, pixels: np.ndarray, colour: bool, drawn: float) -> bool:
        """A drawn picture repeats itself, which deflate can see and the odds cannot."""
        if _deflated(pixels) > pixels.nbytes * drawn:
            return False
        (deflated := Stream()).array(pixels.ravel(), pixels.dtype, pixels.size)
        self.exact(modelled := Stream(), pixels, pixels.shape, pixels.dtype, colour)
        return len(self._finished(deflated)) < len(self._finished(modelled))

    def _around(self, stream: Stream, given: Picture | None, series: Series) -> Picture:
        """All but the pixels. It is always exact."""
        layers: dict[str, np.ndarray | None] = {}
        for name, dtype in ("alpha", series.dtype), ("mask", "uint8"), ("entries", "uint8"):
            layers[name] = known = getattr(given, name, None)
            if stream.number(known is not None, 2):
                one = series.model_copy(update={"channels": 1, "dtype": dtype})
                known = None if known is None else known.astype(dtype, copy=False)[..., None]
                found = self._all(stream, known, one, False, 1 if name == "entries" else _DRAWN)[
                    ..., 0
                ]
                layers[name] = found > 0 if name == "mask" else found
        return Picture(np.empty((*series.size, 0)), nodata=series.nodata, **layers)

    def _to_psnr(self, picture: Picture, series: Series, scale: Range, psnr: float) -> Coded | None:
        """None where no rounding reaches it."""
        pixels, kept = _set_aside(picture, scale)
        if not 0 < (span := float(kept.ends[1]) - float(kept.ends[0])) < _WIDEST:
            return None
        parts, plain = [*pieces(series)], replace(picture, entries=None)

        def analyses() -> Iterator[Analysed]:
            return (self.analysed(_scaled(pixels[piece], kept.ends)) for piece in parts)

        held = [*analyses()] if len(parts) == 1 else None
        every = max(pixels.size // _SAMPLED, 1) | 1
        sample = torch.cat([_sampled(each, every) for each in held or analyses()])

        def attempt(steps: float) -> Trial[tuple[Stream, Picture]]:
            around = self._around(stream := Stream(), plain, series)
            fineness = stream.count(round(steps * FINENESS))
            _kept(stream, kept, series)
            result = self._rounded(stream, around, series, kept, fineness, iter(held or analyses()))
            error = _error(result, picture, parts, span)
            return Trial(steps, error, (stream, result))

        whole = pixels.dtype.kind != "f"
        allowed = (scale.span / span) ** 2 * 10 ** (-psnr / 10)
        best = aimed(attempt, allowed, sample, 1 / span if whole else 0)
        if best is None:
            return None
        data, error = self._finished(best.result[0]), best.error * (span / scale.span) ** 2
        rivals = (whole and span / best.steps < _FINEST_LOSSY) or _deflated(pixels) < _NEAR * len(
            data
        )
        if rivals and len(exact := self._exactly(picture, series)) < len(data):
            return Coded(exact, picture, 0, _shown(picture))
        return Coded(data, best.result[1], error, _shown(picture))

    def _rounded(
        self,
        stream: Stream,
        around: Picture,
        series: Series,
        kept: Kept,
        fineness: int,
        given: Iterator[Analysed] | None = None,
    ) -> Picture:
        out = np.empty((*series.size, series.channels), series.dtype)
        for piece in pieces(series):
            # In 16 bits, the SegNet's rounding would show in the last digits of deeper values.
            how = out[piece].shape, fineness, out.itemsize == 1
            _store(out[piece], self.lossy(stream, next(given) if given else None, *how), kept.ends)
        keep_from(series.nodata, out, float(kept.ends[0]))
        if (covered := _covered(around)) is not None:
            out[covered] = 0
        if kept.places.size:
            out[np.unpackbits(kept.places, count=out.size).view(bool).reshape(out.shape)] = (
                kept.values
            )
        return replace(around, pixels=out)


def pieces(series: Series) -> Iterator[Piece]:
    """Even tiles, three channels at a time."""

    def spans(length: int) -> list[slice]:
        count = -(-length // _TILE_SIDE)
        edges = [length * number // count // 64 * 64 for number in range(count)]
        return [slice(*ends) for ends in pairwise([*edges, length])]

    for rows, columns in product(spans(series.height), spans(series.width)):
        for start in range(0, series.channels, GROUP):
            yield rows, columns, slice(start, start + GROUP)


def least_bytes(series: Series) -> int:
    """That a plane can take. Each piece has at least a table of values or the SegNet's gains."""
    lengths = (series.height, _TILE_SIDE), (series.width, _TILE_SIDE), (series.channels, GROUP)
    return math.prod(-(-length // side) for length, side in lengths)


def _deflated(pixels: np.ndarray) -> int:
    return len(isal_zlib.compress(pixels.tobytes(), 1))


def _kept(stream: Stream, given: Kept | None, series: Series) -> Kept:
    count = series.height * series.width * series.channels
    ends = stream.array(given and given.ends, series.dtype, 2)
    places, values = np.empty(0, np.uint8), np.empty(0, series.dtype)
    if stream.number(given and given.places.size > 0, 2):
        places = stream.array(given and given.places, np.uint8, count // 8 + 1)
        values = stream.array(given and given.values, series.dtype, count)
    if len(ends) != 2:
        raise ValueError("it has no range")
    return Kept(ends, places, values)


def _covered(picture: Picture) -> np.ndarray | None:
    """(H, W): the pixels that are wholly transparent, or masked."""
    hidden = Picture(np.zeros((*picture.size, 1), bool), picture.alpha, picture.mask).hidden
    return None if hidden is None else hidden[..., 0]


def _set_aside(picture: Picture, scale: Range) -> tuple[np.ndarray, Kept]:
    """The pixels to round, with holes filled in, and the values that go around that."""
    pixels, aside = picture.filled(), Picture(picture.pixels, nodata=picture.nodata).missing
    beyond = None
    if pixels.dtype != np.uint8:
        with np.errstate(over="ignore"):
            beyond = (pixels < scale.black - scale.span) | (pixels > scale.white + scale.span)
        far = beyond if picture.hidden is None else beyond & ~picture.hidden
        aside = far if aside is None else far | aside
    inside = pixels[~beyond] if beyond is not None and beyond.any() else pixels
    ends = np.array([inside.min(), inside.max()] if inside.size else [0, 0], pixels.dtype)
    if aside is None or not aside.any():
        return pixels, Kept(ends, np.empty(0, np.uint8), np.empty(0, pixels.dtype))
    return pixels, Kept(ends, np.packbits(aside), picture.pixels[aside])


def _floats(pixels: np.ndarray) -> Tensor:
    return as_floats(sent_picture(pixels, CPU))[0].permute(1, 2, 0)


def _scaled(pixels: np.ndarray, ends: np.ndarray) -> Tensor:
    low, high = map(float, ends)
    return _floats(pixels).clamp_(low, high).sub_(low).div_(high - low).float()


def _store(out: np.ndarray, x: Tensor, ends: np.ndarray) -> None:
    low, high = map(float, ends)
    x = (x.double() if out.itemsize > 2 else x).mul_(high - low).add_(low)
    if out.dtype.kind != "f":
        x, high = x.round_(), min(high, largest_float(out.dtype))
    x = x.nan_to_num_().clamp_(low, high).to(getattr(torch, out.dtype.name))
    for channel in range(out.shape[2]):  # Far faster than all at once, as `x` is planar.
        out[..., channel] = x[..., channel].numpy()


def _sampled(analysed: Analysed, every: int) -> Tensor:
    parts = analysed.lows[1], *(band for bands in analysed.bands for band in bands)
    return torch.cat([part.flatten()[::every] for part in parts])


def _error(result: Picture, source: Picture, parts: list[Piece], span: float) -> float:
    """The mean square, of the values that show."""
    total, hidden = 0.0, source.hidden
    for piece in parts:
        errors = (
            _floats(result.pixels[piece])
            .sub_(_floats(source.pixels[piece]))
            .div_(span)
            .clamp_(-1e9, 1e9)
        )
        if hidden is not None:
            errors.masked_fill_(torch.from_numpy(hidden[piece].copy()), 0)
        total += float(errors.square_().sum())
    return total / _shown(source)


def _shown(picture: Picture) -> int:
    hidden = 0 if picture.hidden is None else int(np.count_nonzero(picture.hidden))
    return max(picture.pixels.size - hidden, 1)
