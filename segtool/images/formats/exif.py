"""EXIF from one file to the next: less the thumbnail, and true of the upright picture."""

from fractions import Fraction
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

from segtool.images.series import Resolution, Series

SUB_DIRECTORIES = IFD.Exif, IFD.GPSInfo
# A first directory also says how its own file stores pixels, which is untrue of any other file.
_DESCRIPTIVE = {
    *SUB_DIRECTORIES,
    Base.ImageDescription,
    Base.Make,
    Base.Model,
    Base.Software,
    Base.DateTime,
    Base.Artist,
    Base.HostComputer,
    Base.Copyright,
    Base.Rating,
    Base.RatingPercent,
    *range(Base.XPTitle, Base.XPSubject + 1),
}
_UNCALIBRATED = 0xFFFF
_LARGEST = 65_000  # A JPEG segment.


def carried(source: Image.Exif, height: int, width: int) -> bytes | None:
    exif = Image.Exif()
    exif.endian = source.endian  # A maker's note is opaque, and in the camera's byte order.
    for tag in _DESCRIPTIVE.intersection(source):
        value = directory(source, tag) if tag in SUB_DIRECTORIES else source[tag]
        if value and _is_writable(tag, value):
            exif[tag] = _as_stored(value)
    details = exif.get(IFD.Exif, {})
    for tag, length in (Base.ExifImageHeight, height), (Base.ExifImageWidth, width):
        if tag in details:
            details[tag] = length
    return exif.tobytes() if len(exif) else None


def directory(exif: Image.Exif, tag: int) -> dict[int, Any]:
    """Less the pointers in it, which mean nothing in another file."""
    entries = exif.get_ifd(tag).items()
    kept = {key: _as_stored(value) for key, value in entries if key != IFD.Interop}
    return {key: value for key, value in kept.items() if _is_writable(tag, {key: value})}


def parsed(data: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    exif.load(data or b"")
    return exif


def for_writing(series: Series, holds_resolution: bool) -> bytes:
    """A format that has no field of its own for the resolution gets it here."""
    dpi = series.resolution and series.resolution.dpi
    if not (series.exif or (dpi and not holds_resolution)):
        return b""
    exif = parsed(series.exif)
    for tag in [*exif]:
        exif[tag] = directory(exif, tag) if tag in SUB_DIRECTORIES else _as_stored(exif[tag])
    if dpi:
        exif.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
    if len(series.exif or b"") > _LARGEST:
        exif.get(IFD.Exif, {}).pop(Base.MakerNote, None)
    return exif.tobytes()


def resolution(x: Any, y: Any, unit: Any) -> Resolution | None:
    """From numbers of any kind. None for the zeros and nonsense that some programs write."""
    try:
        ratios = [Fraction(float(value)).limit_denominator(10_000) for value in (x, y)]
        made = Resolution(x=ratios[0].as_integer_ratio(), y=ratios[1].as_integer_ratio(), unit=unit)
    except (TypeError, ValueError, OverflowError):
        return None
    return made if all(ratios) else None


def is_adobe_rgb(exif: Image.Exif) -> bool:
    """Cameras say so here, and embed no profile."""
    details = exif.get_ifd(IFD.Exif)
    if details.get(Base.ColorSpace) != _UNCALIBRATED or IFD.Interop not in details:
        return False
    return exif.get_ifd(IFD.Interop).get(Interop.InteropIndex) == "R03"


def is_photograph(data: bytes | None) -> bool:
    details = parsed(data).get_ifd(IFD.Exif)
    return Base.FNumber in details or Base.FocalLength in details


def _as_stored(value: Any) -> Any:
    """Pillow reads text as Latin-1, and would write all but its ASCII as question marks."""
    return (
        value.encode("latin-1", "replace")
        if isinstance(value, str) and not value.isascii()
        else value
    )


def _is_writable(tag: int, value: Any) -> bool:
    """Cameras write values of the wrong type, which Pillow reads but will not write."""
    trial = Image.Exif()
    trial[tag] = value
    try:
        trial.tobytes()
    except Exception:
        return False
    return True
