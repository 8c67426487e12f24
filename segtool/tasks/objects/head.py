"""Label images from the network's maps, with their outlines and measurements."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from segtool.config.tables import Config
from segtool.data.find import Guide
from segtool.errors import SegtoolError, UsageError
from segtool.files import destination, writing
from segtool.images.description import with_nodata
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.axes import channel_names, plane_indices
from segtool.images.formats.pixel_size import pixel_area
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import TIFF_SUFFIXES
from segtool.images.formats.write import write_image, write_picture
from segtool.images.masks.write import series_like
from segtool.images.objects.outlines import outlined, rois
from segtool.images.objects.separating import areas_of, bulk_diameter, separated
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.images.viewing import as_bytes
from segtool.tasks.head import Head, Options, Outputs, Plane, Predicted, Scorer, Shown
from segtool.tasks.objects.counts import Counted, measurements, show_counts
from segtool.tasks.objects.maps import maps_of
from segtool.tasks.objects.scores import ObjectScorer
from segtool.tasks.segment.head import SEGMENTS, MaskHead

_MOST_SHORT, _SMALLEST = 65535, 16


class ObjectHead(Head):
    report, follow_up, refusals = Counted, MaskHead.follow_up, MaskHead.refusals
    extras: ClassVar = {"overlay": ".overlay.png", "rois": ".rois.zip"}

    def __init__(self, config: Config, options: Options) -> None:
        super().__init__(config, options)
        if "probabilities" in options.extras:
            raise UsageError("--probabilities needs a model of classes, and this one finds objects")

    def result(self, plane: Plane, outputs: Outputs) -> np.ndarray:
        """int32 numbers from 1, and 0 for the background."""
        size, objects, smaller = plane.picture.size, self.config.objects, 1
        inside, depth = np.empty(size, bool), np.empty(size, np.uint8)
        while True:
            for _, area, scores in outputs(smaller):
                inside[area], depth[area] = maps_of(scores)
            if (holes := plane.holes) is not None:
                inside &= ~holes
            limits = objects.model_copy(update={"least_area": objects.least_area * smaller**2})
            labels = separated(inside, depth, limits)
            if smaller * self.config.model.shrink == _SMALLEST or bulk_diameter(
                areas_of(labels)
            ) <= smaller * (objects.largest or math.inf):
                return labels
            smaller *= 2

    def array(self, predicted: Predicted, reader: ArrayReader) -> np.ndarray:
        made = (Picture(labels[..., None]) for _, labels, _ in predicted.planes)
        series = series_like(reader.series[0], 1, "int32", False)
        return reader.without_channels(reader.assemble(series, made))

    def suffix(self, source: Path) -> str:
        return ".tif"

    def check(self, output: Path) -> None:
        if output.suffix.lower() not in (suffixes := [".png", *TIFF_SUFFIXES]):
            raise UsageError(f"--out {output}: only {', '.join(suffixes)} keep objects' numbers")

    def write(self, predicted: Predicted, output: Path, extras: dict[str, Path]) -> Counted:
        """The planes wait in a file, as the largest number decides their type."""
        file, (overlay, outlines) = predicted.file, map(extras.get, self.extras.values())
        if len(file) > 1 and output.suffix.lower() not in TIFF_SUFFIXES:
            raise SegtoolError(f"cannot write {output}: only TIFF holds {len(file)} planes")
        sources, areas, milliseconds = (
            file.described(True) if self.options.strip else file.series,
            [],
            0.0,
        )
        (folder := destination(output).parent).mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            later = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            if outlines:
                zipped = ZipFile(stack.enter_context(writing(outlines)), "w", ZIP_DEFLATED)
                archive, places = stack.enter_context(zipped), _places(file)
            for number, (plane, labels, ms) in enumerate(predicted.planes):
                areas.append(areas_of(labels))
                milliseconds += ms
                if number < len(file) - 1:
                    np.save(later, labels.astype(np.min_scalar_type(len(areas[-1]))))
                if overlay and number == len(file) // 2:
                    shown = _overlay(plane, labels)
                if outlines:
                    for name, roi in rois(labels, (number + 1) * (len(file) > 1), places[number]):
                        archive.writestr(f"{name}.roi", roi)
            dtype = _type_for(max(map(len, areas)), sources[0], output)
            later.seek(0)
            every = (np.load(later) if more else labels for more in reversed(range(len(file))))
            series = [with_nodata(series_like(each, 1, dtype, False), None) for each in sources]
            write_image(output, series, (Picture(each.astype(dtype)[..., None]) for each in every))
        if overlay:
            write_picture(overlay, shown)

        (area, unit), first = pixel_area(file), file.series[0]
        source = predicted.conversions[0].passes[0].source
        channel = None
        if source.stop - source.start < first.channels:
            channel = f"{source.stop} {channel_names(file, first)[source.start]}".strip()
        facts = first.width, first.height, len(file), milliseconds, channel, area, unit
        counts, medians = [*map(len, areas)], [_median(each) for each in areas]
        totals = sum(counts), _median(np.concatenate(areas))
        return Counted(file.path, output, overlay, outlines, *facts, *totals, counts, medians)

    def show(self, reports: list[Counted], out: Path) -> Shown:
        return show_counts(reports, out)

    def measurements(self, reports: list[Counted]) -> Iterator[dict[str, Any]]:
        return measurements(reports)

    def scorer(self, guide: Guide, noisy: bool) -> Scorer:
        if guide != "masks":
            raise UsageError(SEGMENTS)
        return ObjectScorer(self.config)


def _overlay(plane: Plane, labels: np.ndarray) -> Picture:
    shown = outlined(as_bytes(plane.source.of(plane.pixels), plane.source.range), labels)
    return Picture(shown, None if (holes := plane.holes) is None else ~holes * np.uint8(255))


def _places(file: ImageFile) -> list[dict[str, int]]:
    """Of each plane of a hyperstack. Those of a plain stack are empty."""
    return [
        at if len(series.tiff.axes) > 1 and at.keys() <= {"T", "Z"} else {}
        for series in file.series
        for at in plane_indices(series)
    ]


def _median(areas: np.ndarray) -> float | None:
    return float(np.median(areas)) if len(areas) else None


def _type_for(most: int, source: Series, output: Path) -> str:
    if most <= _MOST_SHORT:
        return "uint16"
    if output.suffix.lower() not in TIFF_SUFFIXES:
        raise SegtoolError(f"cannot write {output}: only TIFF can number {most:,} objects")
    return "float32" if source.tiff.dialect == "imagej" else "uint32"  # ImageJ has no such type.
