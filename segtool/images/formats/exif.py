"""EXIF from one file to the next: less the thumbnail, and true of the upright picture."""

from fractions import Fraction
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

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
_LARGEST = 65_000  # A JPEG segment.


def carried(source: Image.Exif, height: int, width: int) -> bytes | None:
    exif = Image.Exif()
    exif.endian = source.endian  # A maker's note is opaque, and in the camera's byte order.
    for tag in _DESCRIPTIVE.intersection(source):
        value = directory(source, tag) if tag in SUB_DIRECTORIES else source[tag]
        if value and _is_writable(tag, value):
            exif[tag] = value
    details = exif.get(IFD.Exif, {})
    for tag, length in (Base.ExifImageHeight, height), (Base.ExifImageWidth, width):
        if tag in details:
            details[tag] = length
    return exif.tobytes() if len(exif) else None


def directory(exif: Image.Exif, tag: int) -> dict[int, Any]:
    """Less the pointers in it, which mean nothing in another file."""
    entries = exif.get_ifd(tag).items()
    return {key: v for key, v in entries if key != IFD.Interop and _is_writable(tag, {key: v})}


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
    if dpi:
        exif.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
    if len(series.exif or b"") > _LARGEST:
        exif.get_ifd(IFD.Exif).pop(Base.MakerNote, None)
    return exif.tobytes()


def resolution(x: Any, y: Any, unit: Any) -> Resolution | None:
    """From numbers of any kind. None for the zeros and nonsense that some programs write."""
    try:
        ratios = [Fraction(float(value)).limit_denominator(10_000) for value in (x, y)]
        made = Resolution(x=ratios[0].as_integer_ratio(), y=ratios[1].as_integer_ratio(), unit=unit)
    except (TypeError, ValueError, OverflowError):
        return None
    return made if all(ratios) else None


def _is_writable(tag: int, value: Any) -> bool:
    """Cameras write values of the wrong type, which Pillow reads but will not write."""
    trial = Image.Exif()
    trial[tag] = value
    try:
        trial.tobytes()
    except Exception:
        return False
    return True
