"""One plane of a mask, as the different values or colours in it and where each lies."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from segtool.config.fitted import MOST_CLASSES, Swatch
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.formats.tiff_read import inverted, nodata_value
from segtool.images.picture import Picture


@dataclass(frozen=True, eq=False)
class Mask:
    path: Path
    looks: np.ndarray
    """(marks, 3): each one's colour, or its value three times."""
    entries: np.ndarray | None
    """(marks,): its place in the file's palette."""
    colour: bool
    places: np.ndarray
    """(height, width): which mark. One more than the last stands for a hidden pixel."""
    counts: np.ndarray

    @cached_property
    def doubled(self) -> bool:
        """Whether only their entries tell some marks apart."""
        return self.entries is not None and len(np.unique(self.looks, axis=0)) < len(self.looks)

    @cached_property
    def numbers(self) -> np.ndarray:
        """What people would call each mark's value. NaN for a bare colour."""
        if self.entries is not None and (
            self.colour or self.doubled or self.looks[self.entries == 0].any()
        ):
            return self.entries.astype(float)
        return np.where(np.ptp(self.looks, axis=1) == 0, self.looks[:, 0], np.nan)

    def marked(self, value: int | str | None) -> np.ndarray:
        """Which marks have this value, or this colour."""
        if isinstance(value, str):
            return np.asarray((self.looks == Swatch(colour=value).look).all(1))
        if (value or 0) > MOST_CLASSES and not (self.numbers == value).any():  # It is a grey.
            return np.asarray((self.looks == value).all(1))
        return np.asarray(self.numbers == (np.nan if value is None else value))

    def describe(self, mark: int) -> str:
        number = self.numbers[mark]
        return colour_text(self.looks[mark]) if np.isnan(number) else f"{number:g}"

    def spread(self, table: np.ndarray, hidden: float) -> np.ndarray:
        """(height, width, ...) from a row for each mark."""
        return np.insert(table, len(table), hidden, 0).take(self.places, 0)


def read_mask(file: ImageFile, plane: int) -> Mask:
    picture, entries = _stored(file, plane)
    pixels = picture.pixels
    if picture.channels == 3 and pixels.dtype != np.uint8:
        pixels = _as_bytes(pixels)
    if entries is not None:
        keys = entries
    elif picture.channels == 1:
        keys = pixels[..., 0]
    else:
        red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
        keys = red << 16 | green << 8 | blue

    # Masks are mostly long runs, which are far fewer to sort than their pixels.
    keys, hidden = keys.ravel(), _hidden(picture).ravel()
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]) | (hidden[1:] != hidden[:-1])])
    lengths, shown = np.diff(starts, append=len(keys)), ~hidden[starts]
    marks, first, runs = np.unique(keys[starts[shown]], return_index=True, return_inverse=True)
    places = np.full(len(starts), len(marks), np.min_scalar_type(len(marks)))
    places[shown] = runs
    looks = pixels[np.unravel_index(starts[shown][first], picture.size)].astype(float)
    return Mask(
        file.path,
        np.broadcast_to(looks, (len(marks), 3)),
        None if entries is None else marks,
        picture.channels == 3,
        places.repeat(lengths).reshape(picture.size),
        np.bincount(runs, lengths[shown], len(marks)),
    )


def _stored(file: ImageFile, plane: int) -> tuple[Picture, np.ndarray | None]:
    """With one value or one colour for each pixel. A LUT changes no pixel's class."""
    picture, entries, series = file.read(plane), file.entries(plane), file.series_of(plane)
    pixels, layout = picture.pixels, series.tiff
    if entries is not None:
        inverting = picture.channels == 1 and np.array_equal(pixels[..., 0], 255 - entries)
        if not (inverting or layout.dialect == "imagej"):
            return picture, entries
        pixels = entries[..., None]
    elif layout.inverted:
        picture = replace(picture, nodata=nodata_value(layout, pixels.dtype))
        pixels = inverted(pixels)
    elif picture.channels not in (1, 3) or (not series.colour and _is_one_hot(pixels)):
        pixels = _by_channel(file, pixels)
    elif (
        picture.channels == 3
        and layout.planar
        and layout.dialect == "shaped"
        and _may_be_planes(pixels)
    ):
        raise SegtoolError(
            f"{file.path} may hold three planes of labels, or one RGB mask: save it and its "
            'picture with their axes named, as with metadata={"axes": "ZYX"} in tifffile'
        )
    return replace(picture, pixels=pixels), None


def _may_be_planes(pixels: np.ndarray) -> bool:
    overlap = (np.count_nonzero(pixels, 2) > 1).any()
    return bool(overlap and (pixels.max() <= MOST_CLASSES or len(np.unique(pixels)) < 3))


def _is_one_hot(pixels: np.ndarray) -> bool:
    if pixels.shape[2] == 1:
        return False
    marked = np.nan_to_num(pixels) != 0
    return not (marked.sum(2) > 1).any() and len(np.unique(pixels[marked])) <= 1


def _by_channel(file: ImageFile, pixels: np.ndarray) -> np.ndarray:
    """The number, from 1, of the channel that marks each pixel. It is 0 where none does."""
    marked = np.nan_to_num(pixels) != 0
    if not _is_one_hot(pixels):
        raise SegtoolError(
            f"{file.path} has {pixels.shape[2]} channels that overlap or are not all-or-nothing. A "
            "mask has one value, one colour or one marked channel for each pixel"
        )
    return (marked.any(2) * (1 + marked.argmax(2))).astype(np.uint8)[..., None]


def colour_text(look: np.ndarray | tuple[float, ...]) -> str:
    return "#" + bytes(map(int, look)).hex()


def _hidden(picture: Picture) -> np.ndarray:
    """The faint rim of a soft brush is hidden too."""
    hidden = np.zeros(picture.size, bool) if picture.missing is None else picture.missing.all(2)
    if (alpha := picture.alpha) is not None and (faint := alpha <= alpha.max() / 2).any():
        hidden = hidden | (faint & ~_is_stroke(alpha) if alpha[faint].any() else faint)
    return np.asarray(hidden)


def _is_stroke(alpha: np.ndarray) -> np.ndarray:
    """Where it is over half as opaque as the most that it touches, or is evenly painted."""
    from scipy import ndimage  # Slow to import, and seldom needed.

    alpha, (strokes, count) = alpha.astype(np.float32), ndimage.label(alpha, np.ones((3, 3)))
    peaks = np.zeros(count + 1, np.float32)
    np.maximum.at(peaks, strokes, alpha)
    even = ndimage.minimum_filter(alpha, 3) == ndimage.maximum_filter(alpha, 3)
    return np.asarray(((alpha > peaks[strokes] / 2) | even) & (alpha > alpha.max() / 10))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    pixels = np.nan_to_num(pixels)
    top = pixels.max()
    scale = 255 if top <= 1 and pixels.dtype.kind == "f" else 1 / 257 if top > 255 else 1
    return (pixels * scale).round().clip(0, 255).astype(np.uint8)
