"""Pictures side by side under captions, for people to look at."""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segtool.images.picture import Picture, opaque
from segtool.images.values.levels import Range

_LONGEST_SIDE, _NARROWEST, _CAPTION, _GAP = 1600, 200, 24, 6
_SHOWN = 0.995  # The share of differences that lie between black and white.

Panel = tuple[str, np.ndarray]
"""A caption, and (H, W, channels) values in 0..1. Up to three channels are shown, as RGB."""


def comparison(before: Picture, after: Picture, ranges: tuple[Range, Range]) -> list[Panel]:
    """Input, output, and their difference around mid grey. A large picture is sampled down."""
    sampled = slice(None, None, -(-max(before.size) // _LONGEST_SIDE))
    before, after = before.crop(sampled, sampled), after.crop(sampled, sampled)
    x, y = (
        _rgb((picture.filled().astype(np.float64) - scale.black) / scale.span)
        for picture, scale in zip((before, after), ranges, strict=True)
    )
    opacity = np.ones((*before.size, 1))
    if before.alpha is not None:
        opacity[..., 0] = before.alpha / opaque(before.alpha.dtype)
    if before.missing is not None:
        opacity[before.missing.all(2)] = 0
    difference = (y - x) * opacity
    changes = np.abs(difference[opacity[..., 0] > 0])
    largest = (np.quantile(changes, _SHOWN) or changes.max()) if changes.any() else 0
    amount = f"{largest * ranges[0].span:.3g}" if ranges[0] == ranges[1] else f"{largest:.2%}"
    scale = f"white +{amount}, black -{amount}" if largest else "none"
    x, y = (values * opacity + 1 - opacity for values in (x, y))
    shown = 0.5 + difference / (2 * largest or 1)
    return [("input", x), ("output", y), (f"output - input: {scale}", shown)]


def sheet(rows: list[list[Panel]]) -> Picture:
    font = ImageFont.load_default(14)
    width = max(
        max(values.shape[1], math.ceil(font.getlength(caption)))
        for row in rows
        for caption, values in row
    )
    width = max(width, _NARROWEST)
    strips = [np.hstack([_cell(*panel, width, font) for panel in row]) for row in rows]
    return Picture(np.pad(np.vstack(strips), ((0, 0), (0, _GAP), (0, 0)), constant_values=255))


def _cell(caption: str, values: np.ndarray, width: int, font: Any) -> np.ndarray:
    cell = Image.new("RGB", (_GAP + width, _CAPTION + len(values) + 2 * _GAP), "white")
    ImageDraw.Draw(cell).text((_GAP, _GAP + 4), caption, "black", font)
    rgb = (_rgb(values).clip(0, 1) * 255).round().astype(np.uint8)
    cell.paste(Image.fromarray(rgb), (_GAP, _GAP + _CAPTION))
    return np.array(cell)


def _rgb(values: np.ndarray) -> np.ndarray:
    """Two channels show as magenta and green."""
    return values[..., np.arange(3) % values.shape[2]]
