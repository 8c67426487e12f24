"""Pictures from the network's output, and the report on each file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from segtool.config.tables import Config
from segtool.data.find import Guide
from segtool.errors import SegtoolError, UsageError
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.suffixes import (
    chosen_suffix,
    lossless_suffix,
    require_format,
)
from segtool.images.formats.write import write_image, write_picture
from segtool.images.other_formats import Sizes
from segtool.images.picture import Picture
from segtool.images.sheet import comparison, sheet
from segtool.images.values.conversion import Conversion
from segtool.images.values.levels import Range
from segtool.images.values.metrics import Tally
from segtool.images.values.tensors import entered, left
from segtool.tables import Line, plain, table
from segtool.tasks.head import (
    NO_CLASSES,
    Head,
    Options,
    Output,
    Outputs,
    Plane,
    Predicted,
    Scorer,
    Shown,
)
from segtool.tasks.pictures.scores import COLUMNS, PictureScorer, cells, footnotes, means_of
from segtool.tasks.rates import formats_in, rate_cells, rate_notes


@dataclass(frozen=True)
class Reconstruction:
    input: Path
    output: Path
    sheet: Path | None
    width: int
    height: int
    planes: int
    model_ms: float
    psnr: float | None
    """Against the input. None for a model that is meant to change it, such as a denoiser."""
    ssim: float | None
    noise_before: float | None
    """Sigma in the file's units, of its middle plane. Only a denoiser has these."""
    noise_after: float | None
    bits_per_pixel: float | None = None
    """Of the code from which that PSNR is reached, switches included."""
    other_formats: Sizes = field(default_factory=dict)


class PictureHead(Head):
    report = Reconstruction
    follow_up = "reconstruct", "--compare"
    refusals: ClassVar[Mapping[str, str]] = {"segment": NO_CLASSES}
    extras: ClassVar = {"compare": ".compare.png"}

    def __init__(self, config: Config, options: Options) -> None:
        super().__init__(config, options)
        strength, self._suffix = options.strength, chosen_suffix(options.format)
        if not 0 <= strength <= 1:
            raise UsageError(f"the strength must be from 0 to 1, not {strength}")
        if strength < 1 and config.model.channels != config.model.output_channels:
            raise UsageError(
                "this model's result has other channels than its input, so they cannot blend"
            )

    def result(self, plane: Plane, outputs: Outputs) -> Picture:
        return self.rendered(plane, self.blended(plane, outputs()))

    def rendered(self, plane: Plane, outputs: Iterable[Output]) -> Picture:
        picture, pixels, series, conversion, *_ = plane
        out = np.empty((*picture.size, conversion.channels), conversion.dtype)
        if self.options.strength == 0 and not conversion.foreign:  # Scaling would round floats.
            out[...], outputs = pixels, []
        for trip, area, y in outputs:
            trip.result.of(out)[area] = left(conversion, y, pixels[area], trip)
        return conversion.finish(out, picture, conversion.describe(series))

    def blended(self, plane: Plane, outputs: Iterable[Output]) -> Iterator[Output]:
        for trip, area, y in outputs:
            if (strength := self.options.strength) < 1:
                x = entered(plane.conversion, plane.pixels[area], trip.source, y.device)
                y = x.lerp(y, strength)
            yield Output(trip, area, y)

    def array(self, predicted: Predicted, reader: ArrayReader) -> np.ndarray:
        series = predicted.conversions[0].describe(reader.series[0])
        return reader.assemble(series, (result for _, result, _ in predicted.planes))

    def suffix(self, source: Path) -> str:
        return self._suffix or lossless_suffix(source)

    def check(self, output: Path) -> None:
        require_format(output, self.options.format, self.options.quality)

    def write(self, predicted: Predicted, output: Path, extras: dict[str, Path]) -> Reconstruction:
        """A stack's sheet and noise are of its middle plane."""
        file, compared = predicted.file, extras.get(self.extras["compare"])
        tally, times, panels = Tally(predicted.device), [], []
        noises: list[float | None] = []

        def results() -> Iterator[Picture]:
            for number, (plane, result, milliseconds) in enumerate(predicted.planes):
                times.append(milliseconds)
                source, own = plane.picture, file.range(plane.series)
                if self.faithful:
                    predicted.in_turn(tally.add, result, source, own, own)
                if number == len(file) // 2:
                    ranges = own, plane.conversion.result_range(own)
                    panels.extend(comparison(source, result, ranges) if compared else [])
                    noises.extend(self.noise(each, own) for each in (source, result))
                yield result

        series = [
            *map(Conversion.describe, predicted.conversions, file.described(self.options.strip))
        ]
        write_image(output, series, results(), self.options.quality)
        if compared:
            write_picture(compared, sheet([panels]))
        sizes = series[0].width, series[0].height, len(file)
        scores = tally.quality or (None, None)
        figures: Any = *scores, noises[0], noises[1], *predicted.rates()
        return Reconstruction(file.path, output, compared, *sizes, sum(times), *figures)

    def noise(self, picture: Picture, scale: Range) -> float | None:
        """Its sigma, if the task has reason to measure that."""
        return None

    def show(self, reports: list[Reconstruction], out: Path) -> Shown:
        keys = [key for key in COLUMNS if any(getattr(r, key) is not None for r in reports)]
        names = formats_in(r.other_formats for r in reports)
        rows = table("picture", "size", *(COLUMNS[key][0] for key in keys), *names, "model ms")
        for r in reports:
            size = f"{r.width}x{r.height}" + f", {r.planes:,} planes" * (r.planes > 1)
            figures = *cells(vars(r), keys), *rate_cells(r.other_formats, names)
            rows.add_row(plain(r.input), size, *figures, f"{r.model_ms:,.0f}")
        if keys and len(reports) > 1:
            rows.add_row("mean", "", *cells(means_of(reports, keys), keys), style="bold")
        yield rows
        written = " and ".join(map(str, filter(None, (reports[0].output, reports[0].sheet))))
        several = f"{len(reports):,} pictures to {out}"
        yield Line(f"Wrote {several if len(reports) > 1 else written}")
        yield from footnotes(keys)
        yield from rate_notes([r.other_formats for r in reports])

    def scorer(self, guide: Guide, noisy: bool) -> Scorer:
        if guide == "masks":
            raise UsageError(NO_CLASSES)
        if not (guide or noisy or self.faithful):
            raise SegtoolError(
                "this model is meant to change its input, so likeness to it is no score: give "
                "--targets FOLDER, or --noise SIGMA with clean pictures"
            )
        return PictureScorer()
