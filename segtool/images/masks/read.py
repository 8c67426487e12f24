"""One plane of a mask, as the different values or colours in it and where each lies."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from segtool.config.fitted import Swatch
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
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
        if self.entries is not None and (self.colour or self.doubled):
            return self.entries.astype(float)
        return np.where(np.ptp(self.looks, axis=1) == 0, self.looks[:, 0], np.nan)

    def marked(self, value: int | str | None) -> np.ndarray:
        """Which marks have this value, or this colour."""
        if isinstance(value, str):
            return np.asarray((self.looks == Swatch(colour=value).look).all(1))
        return np.asarray(self.numbers == (np.nan if value is None else value))

    def describe(self, mark: int) -> str:
        number = self.numbers[mark]
        return colour_text(self.looks[mark]) if np.isnan(number) else f"{number:g}"

    def spread(self, table: np.ndarray, hidden: float) -> np.ndarray:
        """(height, width, ...) from a row for each mark."""
        return np.insert(table, len(table), hidden, 0).take(self.places, 0)


def read_mask(file: ImageFile, plane: int) -> Mask:
    picture, entries = file.read(plane), file.entries(plane)
    pixels = picture.pixels
    if picture.channels not in (1, 3):
        raise SegtoolError(
            f"{file.path} has {picture.channels} channels, and a mask has one value or one colour "
            "for each pixel"
        )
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


def colour_text(look: np.ndarray | tuple[float, ...]) -> str:
    return "#" + bytes(map(int, look)).hex()


def _hidden(picture: Picture) -> np.ndarray:
    """The faint rim of a soft brush is hidden too."""
    hidden = np.zeros(picture.size, bool) if picture.missing is None else picture.missing.all(2)
    if picture.alpha is not None:
        hidden = hidden | (picture.alpha <= picture.alpha.max() / 2)
    return np.asarray(hidden)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    pixels = np.nan_to_num(pixels)
    top = pixels.max()
    scale = 255 if top <= 1 and pixels.dtype.kind == "f" else 1 / 257 if top > 255 else 1
    return (pixels * scale).round().clip(0, 255).astype(np.uint8)
