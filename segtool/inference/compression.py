"""A codec at work on whole files."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from segtool.codec.plane import Coded, PlaneCoder
from segtool.config.aim import Aim
from segtool.data.find import SUFFIXES
from segtool.errors import UsageError, remark
from segtool.files import destination
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import DEEP_SUFFIXES, LOSSY_SUFFIXES, lossless_suffix
from segtool.images.other_formats import Sizes, lossless_sizes, lossy_sizes
from segtool.images.picture import Picture, scattered
from segtool.images.series import Series
from segtool.images.values.levels import BYTE, Range
from segtool.images.values.metrics import psnr
from segtool.inference.jobs import Job
from segtool.inference.pipeline import Turns
from segtool.model.network import Network
from segtool.storage.model_file import builtin_with, copy_name, fingerprint, save
from segtool.storage.stream_file import (
    MODEL_DIGITS,
    RECORD_BYTES,
    StreamHeader,
    overhead,
    write_stream,
)
from segtool.tables import Line, plain, quantity, table
from segtool.tasks.head import Options, Shown
from segtool.tasks.rates import Rates, formats_in, rate_cells, rate_notes, rate_text

_PATCH = 256  # Four of them each way are enough to compare formats on.
_LARGER = (
    "A code can be larger than a file that has lost detail already. --psnr {} makes it smaller."
)


@dataclass(frozen=True)
class Compression:
    input: Path
    output: Path
    width: int
    height: int
    planes: int
    bytes: int
    source_bytes: int
    model_ms: float
    psnr: float | None
    """None if nothing was lost."""
    bits_per_pixel: float
    other_formats: Sizes
    """Their bits per pixel for the same PSNR."""
    model: Path | None
    """The copy that decoding needs, unless the model is built in."""


class Compressor:
    report, endings = Compression, ()

    def __init__(self, network: Network, options: Options, precision: str) -> None:
        self.coder, self.options, self._network = PlaneCoder(network, precision), options, network
        self.turns, self.comparisons = Turns(network.device), options.comparisons
        self._copies: set[Path] = set()

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._network)[:MODEL_DIGITS]

    @cached_property
    def _is_builtin(self) -> bool:
        return builtin_with(self._fingerprint) is not None

    def suffix(self, source: Path) -> str:
        return ".safetensors"

    def check(self, output: Path) -> None:
        if output.suffix.lower() in SUFFIXES:
            raise UsageError(
                f"--out {output}: a code is no picture, so end its name in .safetensors"
            )

    def encode(self, job: Job, watching: AbstractContextManager[Any] | None = None) -> Compression:
        coding, copy = FileCoding(self, file := ImageFile(job.source)), None
        if own := file.conversion:
            remark(f"{job.source} is {own}, and is read as RGB bytes: keep the original")
        if not self._is_builtin:
            copy = job.output.with_name(copy_name(self._fingerprint))
            if copy not in self._copies:
                save(self._network, copy)
                self._copies.add(copy)
        records = (coded.data for _, coded, _ in coding.planes())
        with watching or nullcontext():
            write_stream(job.output, self._fingerprint, coding.header, records)
        sizes = destination(job.output).stat().st_size, job.source.stat().st_size
        (height, width), others = file.series[0].size, coding.rates().other_formats
        return Compression(
            job.source,
            job.output,
            width,
            height,
            len(file),
            *sizes,
            coding.milliseconds,
            coding.psnr,
            coding.bits_per_pixel,
            others,
            copy,
        )

    def show(self, reports: list[Compression], out: Path) -> Shown:
        names = formats_in(r.other_formats for r in reports)
        rows = table("wrote", "size", "of source", "PSNR dB", "bits/pixel", *names)
        for r in reports:
            sizes = quantity(r.bytes, "B"), f"{r.bytes / r.source_bytes:.0%}"
            quality = "exact" if r.psnr is None else f"{r.psnr:.2f}"
            rates = rate_text(r.bits_per_pixel), *rate_cells(r.other_formats, names)
            rows.add_row(plain(r.output), *sizes, quality, *rates)
        if len(reports) > 1:
            total, source = sum(r.bytes for r in reports), sum(r.source_bytes for r in reports)
            rows.add_row("total", quantity(total, "B"), f"{total / source:.0%}", style="bold")
        yield rows
        yield from rate_notes([r.other_formats for r in reports])
        if any(
            r.bytes > r.source_bytes and r.input.suffix.lower() in LOSSY_SUFFIXES for r in reports
        ):
            yield Line(_LARGER.format(f"{min((self.options.psnr or 99) - 3, 38):g}"), "dim")
        if copy := reports[0].model:
            yield Line(f"Decoding needs {copy.name}, which is beside the codes. Keep it with them.")


class FileCoding:
    """A file's planes, coded one at a time, and what they add up to."""

    def __init__(self, compressor: Compressor, file: ImageFile) -> None:
        self._compressor, self._file, options = compressor, file, compressor.options
        self._aim = options.aim
        self.milliseconds, self._bytes, self._errors, self._values = 0.0, 0, 0.0, 0
        self._pixels = sum(s.planes * s.height * s.width for s in file.series)
        self._middle: tuple[Picture, Series, Coded] | None = None

    @cached_property
    def header(self) -> StreamHeader:
        series, suffix = (
            self._file.described(self._compressor.options.strip),
            lossless_suffix(self._file.path),
        )
        plain = (
            len(self._file) == 1
            and series[0].channels in (1, 3)
            and series[0].dtype in ("uint8", "uint16")
        )
        return StreamHeader(
            suffix=suffix if plain or suffix.lower() in DEEP_SUFFIXES else ".tif",
            series=series,
            **self._aim._asdict(),
        )

    @property
    def psnr(self) -> float | None:
        return psnr(self._errors / self._values) if self._errors else None

    def planes(self) -> Iterator[tuple[Picture, Coded, float]]:
        """Each with its milliseconds."""
        for number in range(len(self._file)):
            series = self._file.series_of(number)
            scale = self._file.range(series) if any(self._aim) else BYTE
            picture = self._file.read(number)
            if picture.entries is None:
                picture = replace(picture, entries=self._file.entries(number))
            coded, milliseconds = self._coded(picture, series, scale, self._aim)
            self.milliseconds += milliseconds
            self._bytes += len(coded.data) + RECORD_BYTES
            self._errors, self._values = (
                self._errors + coded.error * coded.values,
                self._values + coded.values,
            )
            if number == len(self._file) // 2 and self._compressor.comparisons:
                self._middle = picture, series, coded
            yield picture, coded, milliseconds

    @property
    def bits_per_pixel(self) -> float:
        """Of the whole file. Like `rates`, it is known once the planes are done."""
        return 8 * (self._bytes + overhead(self.header)) / self._pixels

    def rates(self) -> Rates:
        """The other formats are charged for the same colour profile and EXIF."""
        first = self.header.series[0]
        metadata = sum(len(zlib.compress(part)) for part in (first.profile, first.exif) if part)
        others = {
            name: share and 8 * (share * self._bytes + metadata) / self._pixels
            for name, share in self._others()
        }
        return Rates(self.bits_per_pixel, others)

    def _others(self) -> Iterator[tuple[str, float | None]]:
        """Each format's size over ours, on the middle plane or, if that is large, on patches."""
        if self._middle is None:
            return
        self._compressor.comparisons -= 1
        picture, series, coded = self._middle
        if max(picture.size) > 4 * _PATCH:
            arrays = picture.pixels, picture.alpha, picture.mask
            pixels, alpha, mask = (a if a is None else scattered(a, _PATCH) for a in arrays)
            picture = Picture(np.asarray(pixels), alpha, mask, picture.nodata)
            series = series.model_copy(
                update=dict(zip(("height", "width"), picture.size, strict=True))
            )
            scale = self._file.range(series) if any(self._aim) else BYTE
            coded = self._coded(picture, series, scale, self._aim)[0]
        if coded.error:
            sizes = lossy_sizes(picture, series.colour, psnr(coded.error))
        else:
            sizes = lossless_sizes(picture, series.colour)
        for name, size in sizes.items():
            yield name, size and size / (len(coded.data) + RECORD_BYTES)

    def _coded(
        self, picture: Picture, series: Series, scale: Range, aim: Aim
    ) -> tuple[Coded, float]:
        return self._compressor.turns.timed(
            self._compressor.coder.encode, picture, series, scale, aim
        )
