"""Writing a file's mask, and measuring its classes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from segtool.config.masks import MasksConfig
from segtool.files import destination
from segtool.images.formats.pixel_size import pixel_size
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image, write_picture
from segtool.images.masks import write as mask_write
from segtool.images.picture import Picture, stored_as
from segtool.images.values.levels import overall
from segtool.inference.jobs import Job
from segtool.inference.pipeline import ahead, overlaps
from segtool.inference.segmenter import Segmenter

OVERLAY, PROBABILITIES = ".overlay.png", ".probabilities.tif"
_OVERLAID_ROWS = 256


@dataclass(frozen=True)
class ClassArea:
    name: str
    pixels: int
    share: float
    """Of the pixels that have data."""
    area: float | None
    planes: list[int] | None
    """Its pixels in each plane of a stack."""


@dataclass(frozen=True)
class Segmented:
    input: Path
    output: Path
    overlay: Path | None
    probabilities: Path | None
    width: int
    height: int
    planes: int
    model_ms: float
    pixel_area: float | None
    unit: str | None
    """Of area."""
    classes: list[ClassArea]


def segment(segmenter: Segmenter, job: Job) -> Segmented:
    """A stack's overlay shows its middle plane."""
    file, config = ImageFile(job.source), segmenter.masks
    overlay, chances = job.extras.get(OVERLAY), job.extras.get(PROBABILITIES)
    alpha = len(file) == 1 and file.series[0].alpha and file.read().hidden is not None
    counts, times, middle = [], [], []

    def masks(later: IO[bytes]) -> Iterator[Picture]:
        planes = ahead(segmenter.planes(file, bool(chances)), overlaps(file, segmenter.workers))
        for number, found in enumerate(planes):
            counts.append(np.bincount(found.labels.ravel(), minlength=len(config.classes) + 1)[1:])
            times.append(found.milliseconds)
            if overlay and number == len(file) // 2:
                middle.append(_overlay(file, number, found.source, found.labels, config))
            if found.probabilities is not None:
                np.save(later, found.probabilities)
            yield mask_write.as_mask(found.labels, config, alpha)

    (folder := destination(job.output).parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as later:
        series = [mask_write.mask_series(s, config, alpha) for s in file.series]
        write_image(job.output, series, masks(later), paletted=config.form == "palette")
        if chances:
            later.seek(0)
            series = [mask_write.chances_series(s, config) for s in file.series]
            write_image(chances, series, (Picture(np.load(later)) for _ in counts))
    if overlay:
        write_picture(overlay, middle[0])

    size = pixel_size(file)
    total, first = max(int(np.sum(counts)), 1), file.series[0]
    areas = [
        ClassArea(
            each.name,
            sum(planes),
            sum(planes) / total,
            size and size.area * sum(planes),
            planes if len(file) > 1 else None,
        )
        for each, planes in zip(config.classes, np.transpose(counts).tolist(), strict=True)
    ]
    units = size and size.area, size and f"{size.unit}\N{SUPERSCRIPT TWO}"
    facts = first.width, first.height, len(file), sum(times)
    return Segmented(job.source, job.output, overlay, chances, *facts, *units, areas)


def _overlay(
    file: ImageFile, plane: int, source: Picture, labels: np.ndarray, config: MasksConfig
) -> Picture:
    """Deep files are stretched to their content, which seldom fills their range."""
    levels = overall(file.levels(file.series_of(plane))[:3])
    black, white = (levels.low, levels.high) if levels and levels.low < levels.high else (0, 255)
    pixels, out = source.filled(), np.empty((*source.size, 3), np.uint8)
    for top in range(0, len(out), _OVERLAID_ROWS):
        rows = slice(top, top + _OVERLAID_ROWS)
        stretched = (pixels[rows, :, :3] - np.float64(black)) / (white - black)
        values = stretched.clip(0, 1).astype(np.float32)
        out[rows] = stored_as(255 * mask_write.overlaid(values, labels[rows], config), out.dtype)
    return Picture(out, None if source.hidden is None else (labels > 0) * np.uint8(255))
