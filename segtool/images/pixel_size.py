"""How much of the world one pixel covers, where a file says so."""

import math
import re
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from segtool.images.series import Series

_SCALE, _TIE_POINT, _MATRIX, _GEO_KEYS = 33550, 33922, 34264, 34735
_MODEL_TYPE, _PROJECTION, _LINEAR_UNIT, _PROJECTED = 1024, 3072, 3076, 1
_GEO_UNITS = {9001: "m", 9002: "ft", 9003: "US ft"}
_WEB_MERCATOR, _EARTH_RADIUS = 3857, 6378137
_MOST_NOMINAL_DPI = 350  # Cameras and editors write up to this, whatever the picture shows.
_MICRONS = "micron", "microns", "um", "\\u00B5m", "\N{GREEK SMALL LETTER MU}m"


class PixelSize(NamedTuple):
    area: float
    unit: str
    """Of length."""


def pixel_size(series: Series) -> PixelSize | None:
    with suppress(
        ValueError, LookupError, ArithmeticError
    ):  # A tag that makes no sense says nothing.
        size = _of_map(series) or _of_ome(series) or _of_imagej(series) or _of_scan(series)
        if size and 0 < size.area < math.inf:
            return size._replace(unit="\N{MICRO SIGN}m") if size.unit in _MICRONS else size
    return None


def _of_map(series: Series) -> PixelSize | None:
    order, raw = ">" if series.tiff.big_endian else "<", {t[0]: t[3] for t in series.tiff.tags}
    if _GEO_KEYS not in raw:
        return None
    rows = np.frombuffer(raw[_GEO_KEYS], f"{order}u2").reshape(-1, 4)[1:].tolist()
    keys = {key: value for key, place, _, value in rows if not place}
    if keys[_MODEL_TYPE] != _PROJECTED:  # Degrees are no length.
        return None
    if _MATRIX in raw:
        a, b, _, _, c, d, _, top, *_ = np.frombuffer(raw[_MATRIX], f"{order}f8").tolist()
    else:
        (a, d), b, c = np.frombuffer(raw[_SCALE], f"{order}f8")[:2] * [1, -1], 0, 0
        _, row, _, _, north, *_ = np.frombuffer(raw[_TIE_POINT], f"{order}f8").tolist()
        top = north - d * row
    area = float(abs(a * d - b * c))
    if keys.get(_PROJECTION) == _WEB_MERCATOR:  # Its metres are true only at the equator.
        middle = top + (c * series.width + d * series.height) / 2
        return PixelSize(area / math.cosh(middle / _EARTH_RADIUS) ** 2, "m")
    return PixelSize(area, _GEO_UNITS.get(keys.get(_LINEAR_UNIT, 0), "map unit"))


def _of_ome(series: Series) -> PixelSize | None:
    if series.tiff.dialect != "ome" or not series.tiff.description:
        return None
    sizes = set()
    for pixels in ElementTree.fromstring(series.tiff.description).findall(".//{*}Pixels"):
        if {int(pixels.attrib[f"Size{axis}"]) for axis in "XY"} == set(series.size):
            x, y = (float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "XY")
            across, down = (pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY")
            sizes.add(PixelSize(x * y, across) if x * y and across == down else None)
    return sizes.pop() if len(sizes) == 1 else None


def _of_imagej(series: Series) -> PixelSize | None:
    text = (series.tiff.description or b"").decode("latin-1")
    unit = re.search(r"^unit=(?!pixel)(.+)$", text, re.M)
    if not (series.tiff.dialect == "imagej" and unit and (resolution := series.resolution)):
        return None
    if unit[1] == "inch" or "\nyunit=" in text:  # It calls any nominal resolution a calibration.
        return None
    return PixelSize(math.prod(length / n for n, length in (resolution.x, resolution.y)), unit[1])


def _of_scan(series: Series) -> PixelSize | None:
    dpi = series.resolution and series.resolution.dpi
    if not dpi or min(dpi) <= _MOST_NOMINAL_DPI + 1:
        return None
    per_inch, unit = (25400, "um") if min(dpi) > 2500 else (25.4, "mm")
    return PixelSize(per_inch**2 / math.prod(dpi), unit)
