"""The report on a file's objects, and the table of their measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtool.images.formats.axes import Place, channel_names, plane_places
from segtool.images.formats.pixel_size import PixelSize, pixel_size
from segtool.images.formats.read import ImageFile
from segtool.images.objects.measuring import BRIGHTNESS, SHAPE, measured
from segtool.images.objects.separating import diameters
from segtool.images.series import Series
from segtool.tables import Line, plain, table
from segtool.tasks.head import Shown
from segtool.tasks.segment.areas import wrote

_MOST_ROWS, _PIXEL = 20, PixelSize(1, "pixel")


@dataclass(frozen=True)
class Counted:
    input: Path
    output: Path
    overlay: Path | None
    rois: Path | None
    width: int
    height: int
    planes: int
    model_ms: float
    channel: str | None
    """Its number and name, if the file has others."""
    pixel_area: float | None
    unit: str | None
    """Of area."""
    objects: int
    median_pixels: float | None
    plane_objects: list[int]
    plane_median_pixels: list[float | None]

    def rows(self) -> list[dict[str, Any]]:
        """One for each plane."""
        planes = zip(self.plane_objects, self.plane_median_pixels, strict=True)
        return [
            {
                "picture": str(self.input),
                "plane": plane,
                "objects": count,
                "median_pixels": median,
                "median_area": median and self.pixel_area and median * self.pixel_area,
                "unit": self.unit,
            }
            for plane, (count, median) in enumerate(planes, 1)
        ]


def show_counts(reports: list[Counted], out: Path) -> Shown:
    stacks, channels = any(r.planes > 1 for r in reports), any(r.channel for r in reports)
    names = "picture", *["channel"] * channels, "objects", *["in a plane"] * stacks
    rows = table(*names, "median area", "diameter", text_columns=1 + channels)
    for r in reports[:_MOST_ROWS]:
        sizes, span = [], dict.fromkeys(f"{end(r.plane_objects):,}" for end in (min, max))
        if r.median_pixels:
            area, unit = (
                r.median_pixels * (r.pixel_area or 1),
                plain(r.unit or "px\N{SUPERSCRIPT TWO}"),
            )
            sizes = [f"{_size(area)} {unit}", f"{_size(diameters(np.array(area)))} {unit[:-1]}"]
        channel, counts = [plain(r.channel or "")] * channels, [" to ".join(span)] * stacks
        rows.add_row(plain(r.input), *channel, f"{r.objects:,}", *counts, *sizes)
    if len(reports) > _MOST_ROWS:
        rows.add_row(f"and {len(reports) - _MOST_ROWS:,} more", style="dim")
    if len(reports) > 1:
        total = f"all {len(reports):,}", *[""] * channels, f"{sum(r.objects for r in reports):,}"
        rows.add_row(*total, style="bold")
    yield rows
    yield wrote(reports, out, "label images", reports[0].overlay, reports[0].rois)
    if stacks or len(reports) > _MOST_ROWS:
        yield Line("--csv and --json give the count in each picture and plane.", "dim")


def measurements(reports: list[Counted]) -> Iterator[dict[str, Any]]:
    """From the files, so a job that is carried on measures what it wrote before, too."""
    channels = (
        _columns(file, s) for file in (ImageFile(r.input) for r in reports) for s in file.series
    )
    first = "file", "plane", *Place._fields, "object", "unit"
    yield dict.fromkeys([*first, *SHAPE, *dict.fromkeys(c for each in channels for c in each)])
    for report in reports:
        file, results = ImageFile(report.input), ImageFile(report.output)
        size, columns = pixel_size(file) or _PIXEL, {id(s): _columns(file, s) for s in file.series}
        for plane, place in enumerate(plane_places(file)):
            labels = results.read(plane).pixels[..., 0]
            labels = labels.astype(np.int32) if labels.dtype.kind == "f" else labels
            names = *first, *SHAPE, *columns[id(file.series_of(plane))]
            for number, row in enumerate(
                zip(*measured(labels, file.read(plane), size), strict=True), 1
            ):
                cells = str(file.path), plane + 1, *place, number, size.unit, *row
                yield dict(zip(names, cells, strict=True))


def _columns(file: ImageFile, series: Series) -> list[str]:
    names = channel_names(file, series)
    names = [
        name if name and names.count(name) == 1 else f"channel{n}"
        for n, name in enumerate(names, 1)
    ]
    return [f"{name}_{figure}" for name in names for figure in BRIGHTNESS]


def _size(value: Any) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
