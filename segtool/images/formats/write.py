"""Writing planes with all that the chosen format can hold of them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from segtool.errors import SegtoolError, first_line
from segtool.files import writing
from segtool.images.formats import palette
from segtool.images.formats.fits import write_fits
from segtool.images.formats.photo import write_photo
from segtool.images.formats.png import write_png
from segtool.images.formats.suffixes import (
    DEEP_SUFFIXES,
    FITS_SUFFIXES,
    TIFF_SUFFIXES,
    require_writable,
)
from segtool.images.formats.tiff_write import write_tiff
from segtool.images.picture import Picture, alpha_as, opaque, stored_as
from segtool.images.series import Series
from segtool.images.values.levels import enclosing, measure, overall

_GREY_SAMPLES = {".png": 2, ".jpg": 2, ".jpeg": 2, ".avif": 1}  # With more, a file is in RGB.


def write_image(
    path: Path,
    series: list[Series],
    planes: Iterable[Picture],
    quality: int | None = None,
    paletted: bool = False,
) -> None:
    """`planes` are asked for one at a time, and only if the format can hold them.

    A PNG that is `paletted` keeps the values and the colormap apart, as a TIFF does.
    """
    require_writable(path, quality)
    suffix, first, count = path.suffix.lower(), series[0], sum(s.planes for s in series)
    if suffix not in DEEP_SUFFIXES and (count > 1 or first.channels not in (1, 3)):
        content = f"{count} planes" if count > 1 else f"{first.channels} channels"
        raise SegtoolError(f"cannot write {path}: only TIFF and FITS hold {content}")
    with writing(path) as file:
        try:
            if suffix in TIFF_SUFFIXES:
                write_tiff(file, series, iter(planes))
                return
            if suffix in FITS_SUFFIXES:
                write_fits(file, series, iter(planes))
                return
            (picture,) = planes
            if paletted and first.tiff.colormap and not first.alpha:
                write_png(file, first, picture.pixels, palette.colours(first.tiff.colormap))
                return
            if (
                suffix == ".png"
                and picture.entries is not None
                and picture.hidden is None
                and not first.alpha
                and ((colours := palette.in_use(picture.pixels, picture.entries)) is not None)
            ):
                write_png(file, first, picture.entries[..., None], colours)
                return
            deep = suffix == ".png" and first.dtype != "uint8"
            samples = _for_viewing(picture, first, np.dtype(np.uint16 if deep else np.uint8))
            grey = samples.shape[2] <= _GREY_SAMPLES.get(suffix, 0)
            if (
                first.profile and (first.profile[16:20] == b"GRAY") != grey
            ):  # Viewers would drop it.
                first = first.model_copy(update={"profile": None})
            if suffix == ".png":
                write_png(file, first, samples)
            else:
                write_photo(file, suffix, first, samples, quality)
        except ValueError as error:  # Such as a size that the format cannot hold.
            raise SegtoolError(f"cannot write {path}: {first_line(error)}") from error


def write_picture(path: Path, picture: Picture) -> None:
    """One grey or RGB plane, with no metadata."""
    series = Series(
        height=picture.size[0],
        width=picture.size[1],
        channels=picture.channels,
        dtype=picture.pixels.dtype.name,  # type: ignore[arg-type]
        colour=picture.channels == 3,
        alpha=picture.alpha is not None,
    )
    write_image(path, [series], [picture])


def _for_viewing(picture: Picture, series: Series, dtype: np.dtype) -> np.ndarray:
    """Values of another type are stretched to fill this one, and no-data becomes transparent."""
    pixels, alpha, colormap = picture.pixels, picture.alpha, series.tiff.colormap
    if series.tiff.premultiplied and alpha is not None:
        shares = np.where(alpha > 0, alpha / np.float32(opaque(alpha.dtype)), 1)
        picture = replace(
            picture, pixels=(pixels := stored_as(pixels / shares[..., None], pixels.dtype))
        )
    if (
        colormap
        and not series.tiff.indexed
        and pixels.dtype == dtype == np.uint8
        and series.channels == 1
    ):
        pixels = palette.colours(colormap)[pixels[..., 0]]
    elif pixels.dtype != dtype:
        scale = enclosing(overall(measure(picture)), series.dtype)
        shown = (
            picture.filled().astype(np.result_type(pixels, np.float32)).clip(*scale) - scale.black
        )
        pixels = stored_as(shown * (opaque(dtype) / scale.span), dtype)
    pixels = ~pixels if series.tiff.shown_inverted else pixels
    alpha = None if alpha is None else alpha_as(alpha, dtype)
    if picture.missing is not None:
        solid = dtype.type(opaque(dtype)) if alpha is None else alpha
        alpha = np.where(picture.missing.all(2), 0, solid).astype(dtype)
    return pixels if alpha is None else np.dstack([pixels, alpha])
