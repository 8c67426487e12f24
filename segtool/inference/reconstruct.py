"""Passing image files through a model."""

from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import TIFF_SUFFIXES, write_image, write_picture
from segtool.images.noise.measuring import measure_noise, scattered
from segtool.images.picture import Picture
from segtool.images.sheet import comparison, sheet
from segtool.images.values.levels import Range
from segtool.images.values.metrics import Tally
from segtool.inference.codes import code_rate
from segtool.inference.jobs import Job
from segtool.inference.pipeline import ahead, overlaps
from segtool.inference.predictor import Predictor
from segtool.stopwatch import Recorder

SHEET = ".compare.png"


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


def lossless_suffix(source: Path) -> str:
    return source.suffix if source.suffix.lower() in (".png", *TIFF_SUFFIXES) else ".png"


def reconstruct(
    predictor: Predictor, job: Job, quality: int | None = None, recorder: Recorder | None = None
) -> Reconstruction:
    """A stack's sheet shows its middle plane."""
    file, faithful = ImageFile(job.source), predictor.task.faithful
    tally, compared = Tally(predictor.network.device), job.extras.get(SHEET)
    times, panels = [], []
    noises: list[float | None] = [None, None]

    def results() -> Iterator[Picture]:
        for number, (source, result, conversion, ms) in enumerate(predictor.planes(file)):
            times.append(ms)
            own = file.range(file.series_of(number))
            if faithful:
                predictor.turns.timed(tally.add, result, source, own, own)
            if compared and number == len(file) // 2:
                ranges = own, conversion.result_range(own)
                panels.extend(comparison(source, result, ranges))
            if predictor.task.denoises and number == len(file) // 2:
                noises[:] = _sigma(source, own), _sigma(result, own)
            yield result

    planes = ahead(results(), overlaps(file, predictor.workers))
    with recorder or nullcontext(), closing(planes):
        write_image(job.output, predictor.describe(file), planes, quality)
    if compared:
        write_picture(compared, sheet([panels]))
    scores, first = tally.quality if faithful else (None, None), file.series[0]
    sizes = first.width, first.height, len(file)
    figures = *scores, *noises, code_rate(predictor, file)
    return Reconstruction(job.source, job.output, compared, *sizes, sum(times), *figures)


def _sigma(picture: Picture, scale: Range) -> float:
    values = (scattered(picture.filled()) - np.float64(scale.black)) / scale.span
    shown = None if picture.hidden is None else ~scattered(picture.hidden)
    return scale.span * measure_noise(values.clip(-1, 2).astype(np.float32), shown).typical
