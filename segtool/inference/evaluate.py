"""Scoring a model on a folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from segtool.errors import SegtoolError
from segtool.images.find import Warn, find_images, find_pairs
from segtool.images.metrics import compare
from segtool.images.read import read_pair
from segtool.inference.tiles import restore
from segtool.model.network import Network

Pair = tuple[Path, Path | None]


@dataclass(frozen=True)
class Score:
    name: str
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Evaluation:
    mean: dict[str, float]
    images: list[Score]
    """Worst first."""


def evaluate(
    model: Network,
    folder: Path,
    *,
    targets: Path | None = None,
    noise: float | None = None,
    seed: int = 0,
    warn: Warn,
    track: Callable[[list[Pair]], Iterable[Pair]] = iter,
) -> Evaluation:
    """`noise` is a Gaussian's sigma on the 0..255 scale. It is added unrounded and unclipped."""
    if targets is None and not noise and not model.config.reproduces_input:
        raise SegtoolError(
            "this model is meant to change its input, so likeness to it is no score: give "
            "--targets FOLDER, or --noise SIGMA with clean pictures"
        )
    pairs: list[Pair]
    if targets is None:
        pairs = [(path, None) for path in find_images(folder, warn)]
    else:
        pairs = [*find_pairs(folder, targets, warn)]
    scores = []
    for path, target in track(pairs):
        try:
            picture, truth = read_pair(path, target)
        except SegtoolError as error:
            warn(str(error))
            continue
        name, noisy = path.relative_to(folder).as_posix(), None
        if noise:
            # Seeded by name, so that a picture's score does not depend on its neighbours.
            rng = np.random.default_rng([seed, *map(ord, name)])
            noisy = rng.standard_normal(picture.pixels.shape, np.float32)
            noisy *= noise / 255 * picture.white(model.config.train.input_bits)
            noisy += picture.pixels
        scores.append(Score(name, *compare(restore(model, picture, noisy=noisy), truth or picture)))
    if not scores:
        raise SegtoolError(f"{folder}: none of its images could be read")
    mean = {"psnr": fmean(s.psnr for s in scores), "ssim": fmean(s.ssim for s in scores)}
    return Evaluation(mean, sorted(scores, key=lambda score: score.psnr))
