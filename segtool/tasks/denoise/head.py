"""Results keep their means, and are floats where integers cannot hold them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segtool.devices import CPU
from segtool.errors import SegtoolError, remark
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import DEEP_SUFFIXES
from segtool.images.noise.measuring import measure_noise
from segtool.images.picture import Picture, scattered
from segtool.images.values.conversion import Conversion
from segtool.images.values.levels import Range
from segtool.tasks.denoise.drift import Drift
from segtool.tasks.head import Output, Outputs, Plane
from segtool.tasks.pictures.head import PictureHead

_SIDE = 96  # Of the patches in which noise is measured.
_PADDING = 9  # The least width of a border of zeros.
_CORRECTIONS = 3  # Clipping and rounding resist one.
_REMEMBERED_VALUES = 50_000_000


class DenoiserHead(PictureHead):
    follow_up = "denoise", "--compare"

    def result(self, plane: Plane, outputs: Outputs) -> Picture:
        """A channel whose mean has drifted is shifted back."""
        shifts, small = np.zeros(plane.picture.channels), plane.pixels.size <= _REMEMBERED_VALUES
        kept = [*self.blended(plane, outputs())] if small else None

        def shifted() -> Iterator[Output]:
            for trip, area, y in kept or self.blended(plane, outputs()):
                shift = trip.result.of(shifts) / trip.result.range.span
                y = y + y.new_tensor(shift)[:, None, None] if shift.any() else y
                yield Output(trip, area, y)

        result = self.rendered(plane, shifted())
        if plane.is_decoded:
            return result
        drift = Drift(plane, result.pixels, kept[0].values.device if kept else CPU)
        for _ in range(_CORRECTIONS):
            if not (excess := drift.excess(result.pixels)).any():
                break
            shifts -= excess
            result = self.rendered(plane, shifted())
        return _with_padding(plane, result)

    def suffix(self, source: Path) -> str:
        if (usual := super().suffix(source)).lower() in DEEP_SUFFIXES or self.options.format:
            return usual
        try:
            file = ImageFile(source)
            return (
                ".tif" if self.options.strength and file.holds_few_counts(file.series[0]) else usual
            )
        except SegtoolError:  # It is reported when its turn comes.
            return usual

    def conversions(
        self, file: ImageFile, usual: list[Conversion], output: Path | None
    ) -> list[Conversion]:
        if not (self.options.strength and any(map(file.holds_few_counts, file.series))):
            return usual
        why = "where a file's noise is only about one count, whole numbers would lose dim light"
        if output and output.suffix.lower() not in DEEP_SUFFIXES:
            remark(f"{why}, and {output.suffix} holds nothing else: write .tif")
            return usual
        remark(f"{why}, so its result is in floats")
        floats = (np.result_type(series.dtype, np.float32).name for series in file.series)
        return [
            conversion.model_copy(update={"dtype": dtype})
            if file.holds_few_counts(series)
            else conversion
            for conversion, series, dtype in zip(usual, file.series, floats, strict=True)
        ]

    def noise(self, picture: Picture, scale: Range) -> float:
        values = (scattered(picture.filled(), _SIDE) - np.float64(scale.black)) / scale.span
        shown = None if picture.hidden is None else ~scattered(picture.hidden, _SIDE)
        return scale.span * measure_noise(values.clip(-1, 2).astype(np.float32), shown).typical


def _with_padding(plane: Plane, result: Picture) -> Picture:
    """The zeros that registration leaves around a deep picture are not a level to smooth."""
    pixels = plane.picture.pixels
    if pixels.dtype != np.uint8 and pixels.dtype == result.pixels.dtype and not pixels.all():
        from scipy import ndimage

        square = _PADDING, _PADDING, 1
        result.pixels[
            ndimage.maximum_filter(ndimage.minimum_filter(pixels == 0, square), square)
        ] = 0
    return result
