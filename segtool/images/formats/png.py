"""PNG. libpng reads the pixels, as Pillow would lose 16-bit colour, and Pillow the metadata."""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np
import torch
from isal import isal_zlib
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base

from segtool.images.formats import exif
from segtool.images.formats.photo import (
    assemble,
    describe,
    has_grey_palette,
    palette_entries,
    refuse_animation,
)
from segtool.images.picture import Picture
from segtool.images.series import Series, check_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
# Pillow is shown only these, as it gives up on a long or damaged comment that no viewer minds.
_DESCRIBING = (b"IHDR", b"PLTE", b"tRNS", b"iCCP", b"eXIf", b"pHYs")
_TEXTS, _EXIF_AS_TEXT = (b"tEXt", b"zTXt", b"iTXt"), b"Raw profile type exif"
_KINDS, _PALETTE = {1: 0, 2: 4, 3: 2, 4: 6}, 3  # Colour types, by the number of channels.
_LESS_THE_ROW_ABOVE, _ZLIB_HEADER, _STRIP_BYTES = 2, b"\x78\x01", 1 << 19
_LEVEL = 3  # ISA-L's level 2 is faster, but now and then gives other bytes for the same input.
_INCH = 0.0254


class PngReader:
    def __init__(self, path: Path) -> None:
        self._path, chunks = path, dict(_chunks(path, _describes))
        width, height, bits, kind = struct.unpack_from(">IIBB", chunks[b"IHDR"])
        check_size(height, width)
        refuse_animation(int.from_bytes(chunks.pop(b"acTL", b"")[:4]))
        colour = {name.decode(): chunks.pop(name) for name in _COLOUR if name in chunks}
        header = io.BytesIO(SIGNATURE + _packed(chunks | {b"IDAT": b""}))
        with PngImagePlugin.PngImageFile(header) as image:
            self._tags, self._paletted = Image.Image.getexif(image), image.mode == "P"
            dtype, grey = f"uint{max(bits, 8)}", not kind & 2 or has_grey_palette(image)
            alpha = bool(kind & 4) or b"tRNS" in chunks
            self.series = [describe(image, dtype, grey, alpha, png_colour=colour)]

    def described(self) -> list[Series]:
        (series,) = self.series
        texts = tuple((name.decode(), text) for name, text in _chunks(self._path, _is_comment))
        tags = exif.carried(self._tags, *series.size)
        return [series.model_copy(update={"exif": tags, "png_text": texts})]

    def read(self, series: int, plane: int) -> Picture:
        samples = imagecodecs.png_decode(self._path.read_bytes())
        return assemble(samples, self.series[0], self._tags.get(Base.Orientation))

    def entries(self, series: int, plane: int) -> np.ndarray | None:
        if not self._paletted:
            return None
        with PngImagePlugin.PngImageFile(self._path) as image:
            return palette_entries(image, self._tags)


def write_png(
    file: IO[bytes], series: Series, samples: np.ndarray, colours: np.ndarray | None = None
) -> None:
    """`samples` are uint8 or uint16, with any alpha last, or entries in a palette of `colours`."""
    height, width, channels = samples.shape
    kind = _KINDS[channels] if colours is None else _PALETTE
    chunks = {b"IHDR": struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, kind)}
    chunks |= {name.encode(): content for name, content in series.png_colour.items()}
    if colours is not None:
        chunks[b"PLTE"] = np.broadcast_to(colours, (len(colours), 3)).tobytes()
    if series.profile:
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(series.profile)
    if series.resolution and (dpi := series.resolution.dpi) and max(dpi) / _INCH < 1 << 31:
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(dots / _INCH) for dots in dpi), 1)
    if tags := exif.for_writing(series, holds_resolution=True):
        chunks[b"eXIf"] = tags.removeprefix(b"Exif\0\0")
    file.write(SIGNATURE + _packed(chunks))
    for name, text in series.png_text:
        PngImagePlugin.putchunk(file, name.encode(), text)
    for piece in _deflated(samples):
        PngImagePlugin.putchunk(file, b"IDAT", piece)
    file.write(_packed({b"IEND": b""}))


def _deflated(samples: np.ndarray) -> Iterator[bytes]:
    """A zlib stream that is made in strips, on all threads, by ISA-L. libpng, even at its least
    effort, takes over a quarter as long as `default` does on two."""
    step, checksum = max(_STRIP_BYTES // samples[0].nbytes, 1), 1

    def strip(top: int) -> tuple[np.ndarray, bytes]:
        part = np.ascontiguousarray(
            samples[max(top - 1, 0) : top + step], samples.dtype.newbyteorder(">")
        )
        rows = part.reshape(len(part), -1).view(np.uint8)
        lines = np.full((len(rows), 1 + rows.shape[1]), _LESS_THE_ROW_ABOVE, np.uint8)
        lines[0, 1:], lines[1:, 1:] = rows[0], rows[1:] - rows[:-1]
        lines, deflate = lines[bool(top) :], isal_zlib.compressobj(_LEVEL, wbits=-15)
        ending = isal_zlib.Z_SYNC_FLUSH if top + step < len(samples) else isal_zlib.Z_FINISH
        return lines, deflate.compress(lines.data) + deflate.flush(ending)

    yield _ZLIB_HEADER
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        for lines, piece in threads.map(strip, range(0, len(samples), step)):
            checksum = isal_zlib.adler32(lines.data, checksum)
            yield piece
    yield checksum.to_bytes(4)


def _chunks(path: Path, wanted: Callable[[bytes, bytes], bool]) -> Iterator[tuple[bytes, bytes]]:
    """Those that are `wanted`, by their names and how they start, wherever they stand."""
    with path.open("rb") as file:
        file.seek(len(SIGNATURE))
        while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
            name, length, start = head[4:], int.from_bytes(head[:4]), file.tell()
            if wanted(name, file.read(len(_EXIF_AS_TEXT))):
                file.seek(start)
                yield name, file.read(length)
            file.seek(start + length + 4)


def _describes(name: bytes, start: bytes) -> bool:
    return name in (*_DESCRIBING, *_COLOUR, b"acTL") or (name in _TEXTS and start == _EXIF_AS_TEXT)


def _is_comment(name: bytes, start: bytes) -> bool:
    """XMP and raw profiles may hold an orientation or a preview, which would no longer be true."""
    return name in _TEXTS and not start.startswith((b"Raw profile type", b"XML:com.adobe.xmp"))


def _packed(chunks: dict[bytes, bytes]) -> bytes:
    stream = io.BytesIO()
    for name, content in chunks.items():
        PngImagePlugin.putchunk(stream, name, content)
    return stream.getvalue()
