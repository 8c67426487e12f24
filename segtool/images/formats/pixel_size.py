"""How much of the world one pixel covers, where a file says so."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tifffile

from segtool.errors import remark
from segtool.images.description import imagej_keys, ome_pixels
from segtool.images.formats.exif import is_photograph
from segtool.images.formats.read import ImageFile
from segtool.images.series import Series

_GEO_UNITS = {9001: "m", 9002: "ft", 9003: "US ft"}
_PROJECTED, _WEB_MERCATOR, _EARTH_RADIUS = 1, 3857, 6378137
_MOST_NOMINAL_DPI = 350  # Cameras and editors write up to this, whatever the picture shows.
_MICRONS = "micron", "microns", "um", "\\u00B5m", "\N{GREEK SMALL LETTER MU}m"


class PixelSize(NamedTuple):
    area: float
    unit: str
    """Of length."""
    aspect: float = 1.0
    """A pixel's width over its height."""


def pixel_size(file: ImageFile) -> PixelSize | None:
    """If all of its planes have the same."""
    sizes = {_of_series(file.path, series) for series in file.described()}
    if len(sizes) > 1:
        remark(f"{file.path} has planes of different pixel sizes, so its areas are in pixels only")
    return sizes.pop() if len(sizes) == 1 else None


def pixel_area(file: ImageFile) -> tuple[float | None, str | None]:
    """And its unit."""
    size = pixel_size(file)
    return (size.area, f"{size.unit}\N{SUPERSCRIPT TWO}") if size else (None, None)


def _of_series(path: Path, series: Series) -> PixelSize | None:
    with suppress(ValueError, LookupError, ArithmeticError):  # Nonsense says nothing.
        size = _of_map(path, series) or _of_ome(series) or _of_imagej(series) or _of_scan(series)
        if size and 0 < size.area < math.inf:
            return size._replace(unit=unit_name(size.unit))
    return None


def unit_name(stored: str) -> str:
    return "\N{MICRO SIGN}m" if stored in _MICRONS else stored


def _of_map(path: Path, series: Series) -> PixelSize | None:
    if not series.tiff.tags:
        return None
    with tifffile.TiffFile(path) as tiff:
        if (keys := tiff.geotiff_metadata) is None:
            return None
    if keys["GTModelTypeGeoKey"] != _PROJECTED:  # Degrees are no length.
        return None
    if "ModelTransformation" in keys:
        (a, b, *_), (c, d, _, top), *_ = keys["ModelTransformation"]
    else:
        (a, down, *_), (_, row, _, _, north, *_) = keys["ModelPixelScale"], keys["ModelTiepoint"]
        b, c, d, top = 0, 0, -down, north + down * row
    area, aspect = float(abs(a * d - b * c)), math.hypot(a, c) / math.hypot(b, d)
    if (
        keys.get("ProjectedCSTypeGeoKey") == _WEB_MERCATOR
    ):  # Its metres are true only at the equator.
        middle = top + (c * series.width + d * series.height) / 2
        return PixelSize(area / math.cosh(middle / _EARTH_RADIUS) ** 2, "m", aspect)
    return PixelSize(area, _GEO_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "map unit"), aspect)


def _of_ome(series: Series) -> PixelSize | None:
    sizes = set()
    for pixels in ome_pixels(series):
        x, y = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "XY")
        across, down = (pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY")
        sizes.add(PixelSize(x * y, across, x / y) if x * y and across == down else None)
    return sizes.pop() if len(sizes) == 1 else None


def _of_imagej(series: Series) -> PixelSize | None:
    if not (series.tiff.dialect == "imagej" and (resolution := series.resolution)):
        return None
    keys = imagej_keys(series)
    # ImageJ calls any nominal resolution a calibration, in inches.
    if (unit := str(keys.get("unit", "pixel"))).startswith(("pixel", "inch")) or "yunit" in keys:
        return None
    x, y = (length / n for n, length in (resolution.x, resolution.y))
    return PixelSize(x * y, unit, x / y)


def _of_scan(series: Series) -> PixelSize | None:
    dpi = series.resolution and series.resolution.dpi
    if not dpi or min(dpi) <= _MOST_NOMINAL_DPI + 1 or is_photograph(series.exif):
        return None
    per_inch, unit = (25400, "um") if min(dpi) > 2500 else (25.4, "mm")
    remark(f"areas come from the files' resolution of {dpi[0]:.0f} dpi, as in a scan")
    return PixelSize(per_inch**2 / math.prod(dpi), unit, dpi[1] / dpi[0])
