"""The file that a codec writes: a record for each plane, so that one can be read alone.

It is a safetensors file with one tensor of bytes, whose name gives its kind and version. The
container that other files use would be a tenth of a small one.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from segtool.codec.plane import least_bytes
from segtool.errors import SegtoolError, first_line
from segtool.files import writing
from segtool.images.formats.suffixes import chosen_suffix
from segtool.images.series import Facts, Series
from segtool.storage.code_file import require_writable_metadata
from segtool.storage.container import Format, check_format, parse_header
from segtool.storage.kinds import DAMAGE, STREAM, label_of, require_file

FORMAT, MODEL_DIGITS = Format(STREAM), 12
_LENGTH, _CHECKSUM, _LARGEST_HEADER = 5, 4, 1 << 28  # Bytes.
RECORD_BYTES = _LENGTH + _CHECKSUM
# Deflate starts with this text behind it. Stored files depend on every character.
_USUAL = (
    b'"tiff":{"axes":"","shape":[],"dialect":"","description":"","tags":[[]]},"planes":,"exif":"'
    b'","profile":"","resolution":{"x":[72,1],"y":[72,1],"unit":2},"alpha":true,"dtype":"uint16"'
    b',"png_colour":{"gAMA":"AACxjw==","sRGB":"AA=="}}]}{"suffix":".png","series":[{"height":,'
    b'"width":,"channels":3,"dtype":"uint8","colour":true}],"max_error":,"psnr":'
)


class StreamHeader(Facts):
    suffix: Annotated[str, AfterValidator(chosen_suffix)]
    """Of a format that holds all that the source did."""
    series: Annotated[list[Series], Field(min_length=1, fail_fast=True)]
    psnr: float | None = None
    max_error: float | None = None
    """What was asked for."""

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        require_writable_metadata(self.series)
        return self


def overhead(header: StreamHeader) -> int:
    """The bytes of a file besides its planes' records."""
    return len(_start(header, 0)) + RECORD_BYTES + len(_described("0" * MODEL_DIGITS, header))


def write_stream(path: Path, model: str, header: StreamHeader, planes: Iterable[bytes]) -> None:
    """`model` is a fingerprint."""
    with writing(path) as file:
        first = file.write(_start(header, 0))
        seed = _write_record(file, _described(model, header), 0)
        for number, data in enumerate(planes, 1):
            _write_record(file, data, seed + number)
        size = file.tell() - first
        file.seek(0)
        file.write(_start(header, size))


class StreamFile:
    """Opening it checks the header, and that it is followed by as many planes as it says."""

    def __init__(self, path: Path) -> None:
        self.path, self._places = path, list[tuple[int, int]]()
        require_file(path, "code")
        with self._opened() as file:
            label, end = label_of(path), path.stat().st_size
            check_format(path, label["kind"], label["format_version"], FORMAT)
            at = 8 + int.from_bytes(file.read(8), "little")
            while at < end:
                file.seek(at)
                if not (length := int.from_bytes(file.read(_LENGTH), "little")):
                    break
                self._places.append((at + _LENGTH, length))
                at += RECORD_BYTES + length
            if at != end:
                raise ValueError("it is cut short, or has bytes added or changed")
            data = self._record(file, 0, 0)
            self.model, self._seed = data[: MODEL_DIGITS // 2].hex(), zlib.crc32(data)
            inflater = zlib.decompressobj(-15, _USUAL)
            text = inflater.decompress(data[MODEL_DIGITS // 2 :], _LARGEST_HEADER)
            self.header = parse_header(path, StreamHeader, json.loads(text))
            self._check_planes()

    def plane(self, number: int) -> bytes:
        """Numbered from 0, through all series."""
        with self._opened() as file:
            return self._record(file, number + 1, self._seed + number + 1)

    def _check_planes(self) -> None:
        lengths = [length for _, length in self._places[1:]]
        if len(lengths) != sum(series.planes for series in self.header.series):
            raise ValueError("it has other planes than its header says")
        for series in self.header.series:
            own, lengths = lengths[: series.planes], lengths[series.planes :]
            if min(own) < least_bytes(series):
                raise ValueError("it is too short for the picture that its header describes")

    def _record(self, file: IO[bytes], number: int, seed: int) -> bytes:
        start, length = self._places[number]
        file.seek(start)
        data = file.read(length)
        if file.read(_CHECKSUM) != zlib.crc32(data, seed).to_bytes(_CHECKSUM, "little"):
            raise ValueError("its checksum does not match")
        return data

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                yield file
        except (*DAMAGE, zlib.error) as error:
            why = f": {error}" * (type(error) is ValueError)
            raise SegtoolError(f"{self.path} is damaged{why}") from error
        except OSError as error:
            raise SegtoolError(f"cannot read {self.path}: {first_line(error)}") from error


def _start(header: StreamHeader, size: int) -> bytes:
    """Padded to the length that it would have for more bytes than the planes can take."""

    def text(size: int) -> bytes:
        tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
        named = {f"segtool.{FORMAT.kind}.{FORMAT.version}": tensor}
        return json.dumps(named, separators=(",", ":")).encode()

    most = sum(series.planes * (8 * series.plane_bytes + 1000) for series in header.series)
    length = len(text(most + len(header.model_dump_json())))
    return length.to_bytes(8, "little") + text(size).ljust(length)


def _described(model: str, header: StreamHeader) -> bytes:
    deflater = zlib.compressobj(9, wbits=-15, zdict=_USUAL)
    text = header.model_dump_json(exclude_defaults=True).encode()
    return bytes.fromhex(model[:MODEL_DIGITS]) + deflater.compress(text) + deflater.flush()


def _write_record(file: IO[bytes], data: bytes, seed: int) -> int:
    checksum = zlib.crc32(data, seed)
    file.writelines(
        [len(data).to_bytes(_LENGTH, "little"), data, checksum.to_bytes(_CHECKSUM, "little")]
    )
    return checksum
