"""Masks from the network's scores."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config, MasksConfig
from segtool.data.find import Guide
from segtool.errors import UsageError
from segtool.files import destination
from segtool.images.formats.array import ArrayReader
from segtool.images.formats.pixel_size import pixel_area
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import FITS_SUFFIXES, TIFF_SUFFIXES, lossless_suffix
from segtool.images.formats.write import write_image, write_picture
from segtool.images.masks.write import as_mask, chances_series, mask_series, overlaid
from segtool.images.picture import Picture, as_values, stored_as
from segtool.images.values.levels import overall
from segtool.images.values.tensors import received
from segtool.tasks.head import NO_CLASSES, Head, Options, Outputs, Plane, Predicted, Scorer, Shown
from segtool.tasks.segment.areas import Segmented, class_areas, show_areas
from segtool.tasks.segment.scores import MaskScorer

_OVERLAID_ROWS = 256
SEGMENTS = "this model segments: use `segtool segment`, or `segtool evaluate` with --masks"


class Segmentation(NamedTuple):
    labels: np.ndarray
    """(height, width), uint8: the class, counted from 1. It is 0 where the source shows nothing."""
    probabilities: np.ndarray | None


class MaskHead(Head):
    report = Segmented
    follow_up = "segment", "--overlay"
    refusals: ClassVar = dict.fromkeys(["reconstruct", "denoise", "encode", "decode"], SEGMENTS)
    extras: ClassVar = {"overlay": ".overlay.png", "probabilities": ".probabilities.tif"}

    def __init__(self, config: Config, options: Options) -> None:
        super().__init__(config, options)
        self._masks, self._fits_png = config.masks, config.masks.dtype in ("uint8", "uint16")
        if not config.masks.classes:
            raise UsageError(NO_CLASSES)
        if other := {"measure", "rois"}.intersection(options.extras):
            raise UsageError(f"--{min(other)} needs a model of objects: train one with --objects")

    def result(self, plane: Plane, outputs: Outputs) -> Segmentation:
        picture, wanted = plane.picture, "probabilities" in self.options.extras
        labels = np.empty(picture.size, np.uint8)
        chances = (
            np.empty((*picture.size, len(self._masks.classes)), np.float32) if wanted else None
        )
        for _, area, scores in outputs():
            labels[area] = _best(scores)
            if chances is not None:
                chances[area] = received(scores.softmax(1)[0].permute(1, 2, 0))
        if (holes := plane.holes) is not None:
            labels[holes] = 0
            if chances is not None:
                chances[holes] = np.nan
        return Segmentation(labels, chances)

    def array(self, predicted: Predicted, reader: ArrayReader) -> np.ndarray:
        made = (as_mask(found.labels, self._masks) for _, found, _ in predicted.planes)
        mask = reader.assemble(mask_series(reader.series[0], self._masks, False), made)
        return mask if self._masks.form == "colours" else reader.without_channels(mask)

    def suffix(self, source: Path) -> str:
        usual = lossless_suffix(source)
        return usual if self._fits_png and usual.lower() not in FITS_SUFFIXES else ".tif"

    def check(self, output: Path) -> None:
        if output.suffix.lower() not in (suffixes := [".png"] * self._fits_png + [*TIFF_SUFFIXES]):
            raise UsageError(f"--out {output}: only {', '.join(suffixes)} keep these masks' values")

    def write(self, predicted: Predicted, output: Path, extras: dict[str, Path]) -> Segmented:
        """A stack's overlay shows its middle plane."""
        file, config = predicted.file, self._masks
        overlay, chances = map(extras.get, self.extras.values())
        alpha = len(file) == 1 and file.series[0].alpha and file.read().hidden is not None
        sources = file.described(strip=True) if self.options.strip else file.series
        counts, times, middle = [], [], []

        def masks(later: IO[bytes]) -> Iterator[Picture]:
            for number, (plane, (labels, probabilities), ms) in enumerate(predicted.planes):
                counts.append(np.bincount(labels.ravel(), minlength=len(config.classes) + 1)[1:])
                times.append(ms)
                if overlay and number == len(file) // 2:
                    middle.append(_overlay(file, plane, labels, config))
                if probabilities is not None:
                    np.save(later, probabilities)
                yield as_mask(labels, config, alpha)

        (folder := destination(output).parent).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as later:
            series = [mask_series(s, config, alpha) for s in sources]
            write_image(output, series, masks(later), paletted=config.form == "palette")
            if chances:
                later.seek(0)
                series = [chances_series(s, config) for s in sources]
                write_image(chances, series, (Picture(np.load(later)) for _ in counts))
        if overlay:
            write_picture(overlay, middle[0])

        (area, unit), first = pixel_area(file), file.series[0]
        facts = first.width, first.height, len(file), sum(times), area, unit
        areas = class_areas(config, np.array(counts), area)
        return Segmented(file.path, output, overlay, chances, *facts, areas)

    def show(self, reports: list[Segmented], out: Path) -> Shown:
        return show_areas(reports, out)

    def scorer(self, guide: Guide, noisy: bool) -> Scorer:
        if guide != "masks":
            raise UsageError(SEGMENTS)
        return MaskScorer(self._masks)


def _best(scores: Tensor) -> np.ndarray:
    """Each pixel's class, counted from 1. On a CPU, NumPy finds it faster."""
    if scores.is_cpu:
        return as_values(scores).argmax(2) + 1
    return received(scores[0].argmax(0).to(torch.uint8) + 1)


def _overlay(file: ImageFile, plane: Plane, labels: np.ndarray, config: MasksConfig) -> Picture:
    """Deep files are stretched to their content, which seldom fills their range."""
    levels = overall(file.levels(plane.series)[plane.source.start : plane.source.stop][:3])
    black, white = (levels.low, levels.high) if levels and levels.low < levels.high else (0, 255)
    pixels, out = plane.source.of(plane.pixels), np.empty((*labels.shape, 3), np.uint8)
    for top in range(0, len(out), _OVERLAID_ROWS):
        rows = slice(top, top + _OVERLAID_ROWS)
        stretched = (pixels[rows, :, :3] - np.float64(black)) / (white - black)
        values = stretched.clip(0, 1).astype(np.float32)
        out[rows] = stored_as(255 * overlaid(values, labels[rows], config), out.dtype)
    return Picture(out, None if plane.picture.hidden is None else (labels > 0) * np.uint8(255))
