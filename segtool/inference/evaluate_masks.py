"""Scoring a segmenter against masks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segtool.config.masks import MasksConfig
from segtool.data.dataset import open_pair
from segtool.data.find import Warn, find_sources
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.masks.overlap import Confusion
from segtool.images.masks.read import read_mask
from segtool.inference.segmenter import Segmenter
from segtool.tasks.classes import labels_of


@dataclass(frozen=True)
class ClassScore:
    name: str
    value: int | None
    colour: str | None
    pixels: int
    iou: float
    """NaN for a class that is neither in the masks nor found."""
    dice: float


@dataclass(frozen=True)
class PictureScore:
    name: str
    iou: float
    dice: float
    accuracy: float


@dataclass(frozen=True)
class MaskEvaluation:
    mean: dict[str, float]
    classes: list[ClassScore]
    confusion: list[list[int]]
    images: list[PictureScore]
    """Worst first."""


def evaluate_masks(
    segmenter: Segmenter,
    path: Path,
    masks: Path,
    config: MasksConfig,
    warn: Warn,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
) -> MaskEvaluation:
    """All but each picture's own scores come from one confusion matrix of every labelled pixel."""
    sources, scores, matrices = find_sources([path], masks, warn, masks=True), [], []
    for name in track(list(sources)):
        try:
            file, mask = open_pair(*sources[name])
            assert mask is not None
            confusion = _compare(segmenter, file, mask, config)
        except SegtoolError as error:
            warn(str(error))
        else:
            if confusion.counts.any():
                scores.append(PictureScore(name.as_posix(), **confusion.means))
                matrices.append(confusion.counts)
    if not scores:
        raise SegtoolError(f"{path}: none of its images could be scored")
    whole = Confusion(np.sum(matrices, 0))
    columns = (column.tolist() for column in (whole.counts.sum(1), whole.iou, whole.dice))
    classes = [
        ClassScore(each.name, each.value, each.colour, *row)
        for each, *row in zip(config.classes, *columns, strict=True)
    ]
    worst_first = sorted(scores, key=lambda score: score.iou)
    return MaskEvaluation(whole.means, classes, whole.counts.tolist(), worst_first)


def _compare(
    segmenter: Segmenter, file: ImageFile, mask: ImageFile, config: MasksConfig
) -> Confusion:
    counts = np.zeros((len(config.classes),) * 2, int)
    for plane, found in enumerate(segmenter.planes(file)):
        truth = labels_of(read_mask(mask, plane), config)
        counts += Confusion.of(truth, found.labels, len(counts)).counts
    return Confusion(counts)
