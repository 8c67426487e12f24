"""Passing image files through a model."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from segtool.files import require_suffix
from segtool.images.metrics import compare
from segtool.images.read import read_picture
from segtool.images.sheet import comparison, sheet
from segtool.images.write import TIFF_SUFFIXES, WRITABLE, write_picture
from segtool.inference.jobs import Job
from segtool.inference.tiles import restore
from segtool.model.network import Network
from segtool.stopwatch import Recorder


@dataclass(frozen=True)
class Reconstruction:
    input: Path
    output: Path
    sheet: Path | None
    width: int
    height: int
    model_ms: float
    psnr: float | None
    """Against the input. None for a model that is meant to change it, such as a denoiser."""
    ssim: float | None


def lossless_suffix(source: Path) -> str:
    return source.suffix if source.suffix.lower() in (".png", *TIFF_SUFFIXES) else ".png"


def reconstruct(
    model: Network,
    job: Job,
    tile: int | None = None,
    with_sheet: bool = False,
    recorder: Recorder | None = None,
) -> Reconstruction:
    require_suffix(job.output, *WRITABLE)
    picture = read_picture(job.source)
    start = time.perf_counter()
    with recorder or nullcontext():
        result = restore(model, picture, tile)
    milliseconds = (time.perf_counter() - start) * 1000
    write_picture(job.output, result)
    faithful = model.config.reproduces_input
    if with_sheet:
        panels = comparison(picture, result, "error" if faithful else "change")
        write_picture(job.sheet, sheet([panels]))
    quality = compare(result, picture) if faithful else (None, None)
    height, width = picture.size
    written = job.output, job.sheet if with_sheet else None
    return Reconstruction(job.source, *written, width, height, milliseconds, *quality)
