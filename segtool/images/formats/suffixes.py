"""Which extensions stand for which formats."""

from pathlib import Path

from segtool.errors import UsageError
from segtool.files import require_suffix

TIFF_SUFFIXES = (".tif", ".tiff")
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp", ".avif")
WRITABLE = (".png", *TIFF_SUFFIXES, *LOSSY_SUFFIXES, ".bmp", ".gif")


def lossless_suffix(source: Path) -> str:
    return source.suffix if source.suffix.lower() in (".png", *TIFF_SUFFIXES) else ".png"


def chosen_suffix(format: str | None) -> str | None:
    """From `--format`."""
    suffix = format and f".{format.lower().removeprefix('.')}"
    if format is not None and suffix not in WRITABLE:
        choices = ", ".join(suffix[1:] for suffix in WRITABLE)
        raise UsageError(f"--format {format}: the choices are {choices}")
    return suffix


def require_writable(path: Path, quality: int | None = None) -> None:
    require_suffix(path, *WRITABLE)
    if quality is not None and path.suffix.lower() not in LOSSY_SUFFIXES:
        raise UsageError(
            f"--quality is for jpg, webp and avif, not {path.suffix[1:]}: add --format"
        )


def same_format(*suffixes: str) -> bool:
    spelt = {".jpeg": ".jpg", ".tiff": ".tif"}
    return len({spelt.get(suffix.lower(), suffix.lower()) for suffix in suffixes}) == 1
