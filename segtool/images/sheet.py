"""Pictures side by side under captions, for people to look at."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segtool.images.picture import Picture

_LONGEST_SIDE, _NARROWEST, _CAPTION, _GAP = 1600, 200, 24, 6
_HOTTEST = 0.125  # Of white. Fixed, so that heat maps can be compared with each other.

Panel = tuple[str, np.ndarray]


def comparison(before: Picture, after: Picture, difference: str = "error") -> list[Panel]:
    """Input, output and a heat map of their difference. A large picture is sampled down."""
    from matplotlib import colormaps  # Slow to import, and seldom needed.

    sampled = slice(None, None, -(-max(before.size) // _LONGEST_SIDE))
    x, y = (picture.crop(sampled, sampled).pixels / before.white() for picture in (before, after))
    opacity = 1.0
    if before.alpha is not None:
        opacity = before.alpha[sampled, sampled, None] / np.iinfo(before.alpha.dtype).max
    error = (np.abs(x - y) * opacity).mean(2)
    heat = colormaps["inferno"](error / _HOTTEST)[..., :3]
    x, y = (values * opacity + 1 - opacity for values in (x, y))
    return [("input", x), ("output", y), (f"{difference} (yellow: {_HOTTEST:.1%})", heat)]


def sheet(rows: list[list[Panel]]) -> Picture:
    """Each panel is a caption and (H, W, 1 or 3) values in 0..1."""
    width = max(_NARROWEST, *(values.shape[1] for row in rows for _, values in row)) + _GAP
    heights = [row[0][1].shape[0] + _CAPTION + _GAP for row in rows]
    canvas = Image.new("RGB", (width * len(rows[0]) + _GAP, sum(heights)), "white")
    draw, font, top = ImageDraw.Draw(canvas), ImageFont.load_default(14), 0
    for row, height in zip(rows, heights, strict=True):
        for column, (caption, values) in enumerate(row):
            left = column * width + _GAP
            draw.text((left, top + 4), caption, "black", font)
            rgb = np.broadcast_to(values, (*values.shape[:2], 3)).clip(0, 1) * 255
            canvas.paste(Image.fromarray(rgb.round().astype(np.uint8)), (left, top + _CAPTION))
        top += height
    return Picture(np.asarray(canvas))
