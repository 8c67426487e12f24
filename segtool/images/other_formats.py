"""The bytes that common formats take for a picture, with no metadata."""

import io
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from segtool.images.picture import Picture
from segtool.images.values.metrics import psnr as psnr_of

Sizes = dict[str, float | None]
"""By format. None for one that cannot hold the picture, or cannot reach the PSNR."""

# Each format's settings, of which the one that takes least counts. JPEG's usual one halves colour.
_LOSSY: dict[str, list[dict[str, Any]]] = {
    "JPEG": [{"optimize": True}, {"optimize": True, "subsampling": 0}],
    "WebP": [{}],
    "AVIF": [{"subsampling": "4:4:4", "speed": 6, "advanced": {"tune": "psnr"}}],
}
NAMES = *_LOSSY, "PNG", "JPEG XL"
_NEAR, _QUALITY_PER_DB, _ATTEMPTS = 0.4, 5, 8


def lossless_sizes(picture: Picture, colour: bool) -> Sizes:
    """Channels that are not colours go one by one."""
    pixels = picture.pixels
    if pixels.dtype.kind == "i" and pixels.itemsize <= 2:  # Neither has signed numbers.
        pixels = (pixels.astype(np.int32) - pixels.min()).astype(f"u{pixels.itemsize}")
    parts = (
        [pixels[..., :3], *np.rollaxis(pixels[..., 3:], 2)] if colour else [*np.rollaxis(pixels, 2)]
    )
    parts += [] if picture.alpha is None else [picture.alpha]
    whole = all(part.dtype.name in ("uint8", "uint16") for part in parts)
    exact = partial(imagecodecs.jpegxl_encode, lossless=True, effort=7)
    return {
        name: sum(len(write(np.ascontiguousarray(part))) for part in parts) if holds else None
        for name, write, holds in (
            ("PNG", imagecodecs.png_encode, whole),
            ("JPEG XL", exact, whole or pixels.dtype.name in ("float16", "float32")),
        )
    }


def lossy_sizes(picture: Picture, colour: bool, psnr: float) -> Sizes:
    """They hold grey or RGB bytes."""
    pixels = picture.pixels
    if (
        pixels.dtype != np.uint8
        or picture.channels != (3 if colour else 1)
        or picture.hidden is not None
    ):
        return dict.fromkeys(_LOSSY)

    def least(format: str) -> float | None:
        sizes = (
            _size_at(pixels if colour else pixels[..., 0], psnr, format, s) for s in _LOSSY[format]
        )
        return min(filter(None, sizes), default=None)

    with ThreadPoolExecutor(len(_LOSSY)) as threads:
        return dict(zip(_LOSSY, threads.map(least, _LOSSY), strict=True))


def _size_at(
    pixels: np.ndarray, psnr: float, format: str, settings: dict[str, Any]
) -> float | None:
    """Between the two qualities that come nearest, the log of the size is taken as a line."""
    image, quality, tried = Image.fromarray(pixels), 60, dict[int, tuple[float, float]]()
    for _ in range(_ATTEMPTS):
        image.save(stream := io.BytesIO(), format, quality=quality, **settings)
        size, decoded = (
            stream.tell(),
            np.asarray(Image.open(stream).convert(image.mode), np.float32),
        )
        gap = psnr_of(float(np.square(decoded - pixels).mean()) / 255**2) - psnr
        if (quality == 100 and gap < 0) or (quality == 1 and gap >= 0):
            return size if gap >= 0 else None
        tried[quality] = gap, math.log(size)
        first, *rest = sorted(tried, key=lambda q: abs(tried[q][0]))
        rise = tried[rest[0]][0] - tried[first][0] if rest else 0
        if rise and abs(tried[first][0]) < _NEAR:
            break
        slope = (rest[0] - first) / rise if rise else _QUALITY_PER_DB
        step = -tried[first][0] * (slope if slope > 0 else _QUALITY_PER_DB)
        low = max((q for q in tried if tried[q][0] < 0), default=0)
        high = min((q for q in tried if tried[q][0] >= 0 and q > low), default=101)
        if high - low < 2:
            break
        quality = min(max(round(first + step + 3 * (not rest) * np.sign(step)), low + 1), high - 1)
    below = max((point for point in tried.values() if point[0] < 0), default=None)
    above = min((point for point in tried.values() if point[0] >= 0), default=None)
    (a, size_a), (b, size_b) = (below, above) if below and above else (tried[first], tried[rest[0]])
    if not (below and above) and (abs(a) >= _NEAR or abs(a - b) < abs(a) / 2):
        return math.exp(above[1]) if above else None
    return math.exp(size_a + (size_b - size_a) * a / (a - b))
