"""Scoring a model on files."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtool.data.dataset import open_pair
from segtool.data.find import Guide, Warn, find_sources
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.inference.predictor import Predictor


def evaluate(
    predictor: Predictor,
    path: Path,
    *,
    targets: Path | None = None,
    masks: Path | None = None,
    noise: float | None = None,
    seed: int = 0,
    warn: Warn,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
) -> Any:
    """`noise` is a Gaussian's sigma on the 0..255 scale. It is added unrounded and unclipped."""
    guide: Guide = "masks" if masks else "targets" if targets else None
    scorer = predictor.head.scorer(guide, bool(noise))
    sources = find_sources([path], masks or targets, warn, guide)
    for name in track(list(sources)):
        # Seeded by name, so that a picture's score does not depend on its neighbours.
        rng = np.random.default_rng([seed, *map(ord, name.as_posix())])
        try:
            file, truth = open_pair(*sources[name])
            added = partial(_noise, file, noise, rng) if noise else None
            with predictor.predicted(file, added, rated=not noise) as predicted:
                scorer.add(name.as_posix(), predicted, truth)
        except SegtoolError as error:
            warn(str(error))
    if (summary := scorer.summary()) is None:
        raise SegtoolError(f"{path}: none of its images could be scored")
    return summary


def _noise(file: ImageFile, sigma: float, rng: np.random.Generator, shape: Any) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * (sigma / 255 * file.range(file.series[0]).span)
