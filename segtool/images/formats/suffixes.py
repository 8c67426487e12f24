"""Which extensions stand for which formats."""

import re
from importlib.util import find_spec
from pathlib import Path

from segtool.errors import SegtoolError, UsageError
from segtool.files import require_suffix

TIFF_SUFFIXES = (".tif", ".tiff")
FITS_SUFFIXES = (".fits", ".fit", ".fts")
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp", ".avif")
DEEP_SUFFIXES = (*TIFF_SUFFIXES, *FITS_SUFFIXES)
"""They hold floats, stacks and any number of channels."""
WRITABLE = (".png", *DEEP_SUFFIXES, *LOSSY_SUFFIXES, ".bmp", ".gif")


def lossless_suffix(source: Path) -> str:
    if source.suffix.lower() in (".png", *DEEP_SUFFIXES):
        return source.suffix
    return ".fits" if source.suffix.lower() == ".fz" else ".png"


def plane_in(mask: Path, stack: Path) -> int | None:
    """The number, from 1, that a name such as cells.plane12.png adds to the stack's."""
    numbers, own = (re.findall(r"[-_. ]plane(\d+)", path.stem.lower()) for path in (mask, stack))
    return int(numbers[-1]) if len(numbers) > len(own) else None


def chosen_suffix(format: str | None) -> str | None:
    """From `--format`."""
    suffix = format and f".{format.lower().removeprefix('.')}"
    if format is not None and suffix not in WRITABLE:
        choices = ", ".join(suffix[1:] for suffix in WRITABLE)
        raise UsageError(f"--format {format}: the choices are {choices}")
    return suffix


def require_astropy() -> None:
    if not find_spec("astropy"):
        raise SegtoolError("FITS needs the fits extra, segtool[fits]: pip install astropy")


def require_writable(path: Path, quality: int | None = None) -> None:
    require_suffix(path, *WRITABLE)
    if path.suffix.lower() in FITS_SUFFIXES:
        require_astropy()
    if quality is not None and path.suffix.lower() not in LOSSY_SUFFIXES:
        raise UsageError(
            f"--quality is for jpg, webp and avif, not {path.suffix[1:]}: add --format"
        )


def require_format(path: Path, format: str | None, quality: int | None) -> None:
    """As `--format` and `--quality` ask."""
    require_writable(path, quality)
    if (suffix := chosen_suffix(format)) and not same_format(suffix, path.suffix):
        raise UsageError(f"--format {format} contradicts --out {path}: leave one out")


def same_format(*suffixes: str) -> bool:
    spelt = {".jpeg": ".jpg", ".tiff": ".tif", ".fit": ".fits", ".fts": ".fits"}
    return len({spelt.get(suffix.lower(), suffix.lower()) for suffix in suffixes}) == 1
