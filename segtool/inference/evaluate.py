"""Scoring a model on files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from segtool.data.dataset import open_pair
from segtool.data.find import Warn, find_sources
from segtool.errors import SegtoolError
from segtool.images.formats.read import ImageFile
from segtool.images.values.metrics import Quality, Tally
from segtool.inference.codes import code_rate
from segtool.inference.predictor import Predictor


@dataclass(frozen=True)
class Score:
    name: str
    psnr: float
    ssim: float
    bits_per_pixel: float | None
    """Of the code from which those are reached, switches included."""


@dataclass(frozen=True)
class Evaluation:
    mean: dict[str, float]
    images: list[Score]
    """Worst first."""


def evaluate(
    predictor: Predictor,
    path: Path,
    *,
    targets: Path | None = None,
    noise: float | None = None,
    seed: int = 0,
    warn: Warn,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
) -> Evaluation:
    """`noise` is a Gaussian's sigma on the 0..255 scale. It is added unrounded and unclipped."""
    if targets is None and not noise and not predictor.task.faithful:
        raise SegtoolError(
            "this model is meant to change its input, so likeness to it is no score: give "
            "--targets FOLDER, or --noise SIGMA with clean pictures"
        )
    sources, scores = find_sources([path], targets, warn), []
    for name in track(list(sources)):
        # Seeded by name, so that a picture's score does not depend on its neighbours.
        rng = np.random.default_rng([seed, *map(ord, name.as_posix())])
        try:
            file, target = open_pair(*sources[name])
            quality = _score(predictor, file, target, noise, rng)
            rate = None if noise else code_rate(predictor, file)
        except SegtoolError as error:
            warn(str(error))
        else:
            scores.append(Score(name.as_posix(), *quality, rate))
    if not scores:
        raise SegtoolError(f"{path}: none of its images could be scored")
    mean = {"psnr": fmean(s.psnr for s in scores), "ssim": fmean(s.ssim for s in scores)}
    if rates := [s.bits_per_pixel for s in scores if s.bits_per_pixel is not None]:
        mean["bits_per_pixel"] = fmean(rates)
    return Evaluation(mean, sorted(scores, key=lambda score: score.psnr))


def _score(
    predictor: Predictor,
    file: ImageFile,
    target: ImageFile | None,
    sigma: float | None,
    rng: np.random.Generator,
) -> Quality:
    def noise(shape: tuple[int, ...]) -> np.ndarray:
        scale = (sigma or 0) / 255 * file.range(file.series[0]).span
        return rng.standard_normal(shape, np.float32) * scale

    tally, truths = Tally(predictor.network.device), target or file
    for number, made in enumerate(predictor.planes(file, noise if sigma else None)):
        truth, series = target.read(number) if target else made.source, truths.series_of(number)
        if truth.channels != made.result.channels and min(truth.channels, made.result.channels) > 1:
            raise SegtoolError(
                f"{truths.path} has {truth.channels} channels, not {made.result.channels}"
            )
        theirs = ours = truths.range(series)
        if series.dtype != made.conversion.dtype:  # The two are in different units.
            ours = made.conversion.result_range(file.range(file.series_of(number)))
        tally.add(made.result, truth, ours, theirs)
    return tally.quality
