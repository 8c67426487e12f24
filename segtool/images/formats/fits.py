"""FITS, through astropy. Each image is a series, with its rows in their stored order."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from segtool.errors import SegtoolError
from segtool.images.formats.suffixes import require_astropy
from segtool.images.picture import Picture
from segtool.images.series import FitsLayout, Series, TiffLayout, holds

SIGNATURE = b"SIMPLE  "
_RECORD = 2880
_COMPANION = re.compile(
    r"(?<![A-Z])(DQ|QUAL(ITY)?|FLAGS?|MASK|BPM|ERR(ORS?)?|UNCERT(AINTY)?|I?VAR(IANCE)?|SIGMA|STAT"
    r"|WHT|WEIGHTS?|CTX|CON|SAMP|TIME|AREA|PSF|WAVELENGTH|WCSDVARR|D2IMARR)(?![A-Z])"
)
"""In the name of an extension that describes a picture, and is not one."""
_OF_THE_OLD_VALUES = "BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM"


@contextmanager
def _astropy() -> Iterator[Any]:
    require_astropy()
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(action="ignore", category=AstropyWarning):  # Of untidy headers.
        yield fits


class FitsReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as units:
            self._places = [number for number, unit in enumerate(units) if _is_picture(unit)]
            self._places = [n for n in self._places if units[n].name == "SCI"] or self._places
            if not self._places:
                raise SegtoolError("it holds no image")
            self.series = [_series(units[n]) for n in self._places]
            self._spans = [units.fileinfo(n) for n in self._places]
            padding = -units[self._places[-1]].size % _RECORD
        if self._end(len(self._spans) - 1) - padding > path.stat().st_size:
            raise SegtoolError("it is cut short")

    def described(self) -> list[Series]:
        """With the tables and bare headers that lie around each image."""
        described = []
        with self._path.open("rb") as file:
            for number, series in enumerate(self.series):
                file.seek(start := self._end(number - 1) if number else 0)
                before = file.read(self._spans[number]["hdrLoc"] - start)
                file.seek(self._end(number))
                after = file.read() if series is self.series[-1] else b""
                assert series.fits
                layout = series.fits.model_copy(update={"before": before, "after": after})
                described.append(series.model_copy(update={"fits": layout}))
        return described

    def read(self, series: int, plane: int) -> Picture:
        kind = self.series[series]
        with self._opened() as units:
            unit = units[self._places[series]]
            index = () if kind.colour else np.unravel_index(plane, unit.shape[:-2])
            values = _physical(np.asarray(unit.section[(*map(int, index), ...)]), unit.header)
        if kind.colour:
            pixels = np.moveaxis(values, 0, 2)
        elif kind.fits and kind.fits.mosaic:
            pixels = values.reshape(kind.height, 2, kind.width, 2).swapaxes(1, 2)
        else:
            pixels = values
        pixels = np.ascontiguousarray(pixels).reshape(*kind.size, kind.channels)
        return Picture(pixels, nodata=kind.nodata)

    def entries(self, series: int, plane: int) -> None:
        return None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with _astropy() as fits, fits.open(self._path, do_not_scale_image_data=True) as units:
            yield units

    def _end(self, series: int) -> int:
        return int(self._spans[series]["datLoc"] + self._spans[series]["datSpan"])


def write_fits(file: IO[bytes], every: list[Series], planes: Iterator[Picture]) -> None:
    for series in every:
        layout = series.fits or FitsLayout()
        if series.alpha:
            raise ValueError("FITS holds no transparency")
        file.write(layout.before)
        stored, zero = _stored_as(np.dtype(series.dtype))
        file.write(_header(series, layout, stored, zero, is_first=not file.tell()))
        for _ in range(series.planes):
            picture = next(planes)
            values = picture.pixels
            if values.dtype.kind == "f" and picture.missing is not None:
                values = np.where(picture.missing & np.isfinite(values), np.nan, values)
            if _is_mosaic(series):
                values = values.reshape(*series.size, 2, 2).swapaxes(1, 2)
            else:
                values = np.moveaxis(values, 2, 0)
            file.write((_top_bit_flipped(values) if zero else values).astype(stored).tobytes())
        file.write(bytes(-file.tell() % _RECORD))
        file.write(layout.after)


def _is_picture(unit: Any) -> bool:
    is_plane = unit.is_image and len(unit.shape) > 1 and math.prod(unit.shape) > 0
    return is_plane and not _COMPANION.search(unit.name.upper())


def _series(unit: Any) -> Series:
    header, (*stack, height, width) = unit.header, unit.shape
    bits = header["BITPIX"]
    stored = "u1" if bits == 8 else f"{'f' if bits < 0 else 'i'}{abs(bits) // 8}"
    blank = header.get("BLANK") if bits > 0 else None
    blank = blank if isinstance(blank, int) and holds(np.dtype(stored), float(blank)) else None
    (nodata,) = _physical(np.array([blank or 0]).astype(stored), header)
    colour = stack == [3] and header.get("CTYPE3", "RGB") in ("RGB", "")
    pattern = str(header.get("BAYERPAT", header.get("COLORTYP"))).upper()
    if mosaic := pattern * (sorted(pattern) == [*"BGGR"] and not colour):
        if height % 2 or width % 2:
            raise SegtoolError("its Bayer pattern is cut through: crop it to an even size")
        height, width = height // 2, width // 2
    stack = [] if colour else stack
    return Series(
        height=height,
        width=width,
        channels=3 if colour else 4 if mosaic else 1,
        dtype=nodata.dtype.name,
        colour=colour,
        planes=math.prod(stack),
        nodata=None if blank is None or nodata.dtype.kind == "f" else float(nodata),
        tiff=TiffLayout(axes="Q" * len(stack), shape=tuple(stack), dialect="shaped"),
        fits=FitsLayout(header=header.tostring().encode(), mosaic=mosaic),
    )


def _physical(stored: np.ndarray, header: Any) -> np.ndarray:
    values = stored.astype(stored.dtype.name)
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    if (scale, zero) == (1, 0):
        return values
    is_shifted = values.dtype.kind != "f" and scale == 1
    if is_shifted and zero == _stored_as((flipped := _top_bit_flipped(values)).dtype)[1]:
        return flipped
    floats = (values * np.float64(scale) + zero).astype(np.result_type(values, np.float32))
    if values.dtype.kind != "f" and "BLANK" in header:
        floats[values == header["BLANK"]] = np.nan
    return floats


def _stored_as(dtype: np.dtype) -> tuple[np.dtype, int]:
    """The type in the file, and BZERO. FITS has unsigned bytes, and otherwise signed integers."""
    if dtype.kind == "f":
        return np.dtype(f">f{max(dtype.itemsize, 4)}"), 0
    stored = np.dtype("u1" if dtype.itemsize == 1 else f">i{dtype.itemsize}")
    return stored, int(np.iinfo(dtype).min) - int(np.iinfo(stored).min)


def _top_bit_flipped(values: np.ndarray) -> np.ndarray:
    """Between signed and unsigned, keeping their order."""
    size, kind = values.itemsize, "u" if values.dtype.kind == "i" else "i"
    return (values.view(f"u{size}") ^ np.array(1 << 8 * size - 1, f"u{size}")).view(f"{kind}{size}")


def _is_mosaic(series: Series) -> bool:
    return bool(series.fits and series.fits.mosaic and series.channels == 4)


def _header(
    series: Series, layout: FitsLayout, stored: np.dtype, zero: int, is_first: bool
) -> bytes:
    stack = [n for axis, n in zip(series.tiff.axes, series.tiff.shape, strict=True) if axis != "C"]
    if _is_mosaic(series):
        shape = [*stack, 2 * series.height, 2 * series.width]
    else:
        shape = [*stack, *[series.channels] * (series.channels > 1), *series.size]
    with _astropy() as fits:
        old = fits.Header.fromstring(layout.header)
        for key in _OF_THE_OLD_VALUES:
            old.remove(key, ignore_missing=True, remove_all=True)
        like = np.broadcast_to(np.zeros((), stored), shape)
        header = (fits.PrimaryHDU if is_first else fits.ImageHDU)(like, old).header
        if is_first:
            header.set("EXTEND", True, after=f"NAXIS{len(shape)}")
        if _is_mosaic(series) and "COLORTYP" not in header:
            header.setdefault("BAYERPAT", layout.mosaic)
        elif shape[:-2] == [3] and not series.colour:  # Or it would be read as colours.
            header.setdefault("CTYPE3", "PLANE")
        header.add_history("Processed by segtool")
        if zero:
            header.update(BSCALE=1, BZERO=zero)
        if series.nodata is not None and stored.kind != "f":
            header["BLANK"] = int(series.nodata) - zero
        return str(header.tostring()).encode()
