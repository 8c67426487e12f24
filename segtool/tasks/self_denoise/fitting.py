"""Measuring each picture's noise."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.images.formats.read import ImageFile
from segtool.images.formats.suffixes import HEIC_SUFFIXES, LOSSY_SUFFIXES
from segtool.images.noise.measuring import Noise, measure_noise, typical_sigma
from segtool.images.picture import scattered
from segtool.images.values.levels import BYTE, Range
from segtool.tasks.denoise.fitting import DenoiserFitting

_SAMPLED = 9

Denoise = Callable[[np.ndarray], np.ndarray]


class Measurements:
    """Of a whole plane's noise, for each pass. Each is taken when it is first needed."""

    def __init__(self, plane: Example, path: Path) -> None:
        self.path, self.is_lossy = path, path.suffix.lower() in (*LOSSY_SUFFIXES, *HEIC_SUFFIXES)
        self.in_bytes = plane.conversion.passes[0].source.range == BYTE
        self._part = plane.map(scattered)
        self._noises, self._removed = dict[int, Noise](), dict[int, float]()

    def noise(self, number: int) -> Noise:
        if number not in self._noises:
            self._noises[number] = measure_noise(*values_of(self._part, number))
        return self._noises[number]

    def removed(self, number: int, denoised: Denoise) -> float:
        """The typical sigma of what that takes off."""
        if number not in self._removed:
            x, shown = values_of(self._part.map(lambda array: scattered(array, 96)), number)
            self._removed[number] = typical_sigma(x - denoised(x), shown)
        return self._removed[number]


@dataclass(eq=False)
class NoisyExample(Example):
    measured: Measurements


def values_of(example: Example, number: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Those of a pass, and which of them are shown."""
    source = example.conversion.passes[number].source
    x = example.conversion.enter(example.input, source)
    return x, None if example.shown is None else source.of(example.shown)


def of_bytes(config: Config) -> bool:
    return config.input.ranges == {"uint8": [0, 255]}


class NoiseFitting(DenoiserFitting):
    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        super().fit(draft, dataset)
        draft.fit("model", clamp_input=of_bytes(draft.config))  # It meets nothing beyond bytes.
        draft.require("train", validation=0.0)  # With no clean picture, there is nothing to score.
        example, ranges = cls(draft.config).example, draft.config.input.ranges

        def measured(*source: Any) -> tuple[Noise, float]:
            """With its sigma as a share of the model's range, which the file's may not be."""
            each = example(*source)
            noise, seen = each.measured.noise(0), each.conversion.passes[0].source.range
            return noise, noise.typical * seen.span / Range(
                *ranges.get(each.conversion.dtype, seen)
            ).span

        found, sigmas = zip(*dataset.required(dataset.sample(measured, _SAMPLED)), strict=True)
        facts = {
            "sigma": round(255 * median(sigmas), 4),
            "correlation": round(median(noise.correlation for noise in found), 2),
            "growth": round(median(noise.growth for noise in found), 2),
            "independent": round(fmean(noise.independent for noise in found), 2),
            "additive": fmean(noise.additive for noise in found) > 0.5,
        }
        draft.require("noise", measured=facts)

    def remarks(self) -> list[str]:
        if (noise := self.config.noise.measured) is None:
            return []
        (dtype, (black, white)), *others = self.config.input.ranges.items()
        sigmas = f"{noise.sigma / 255 * (white - black):.4g} in {dtype} values"
        if others:  # The median is of all types together.
            sigmas = f"{noise.sigma / 255:.1%} of the range"
        return [
            f"typical noise: sigma {sigmas}, {noise.growth:.1f} times "
            f"as strong in the light as in the dark, correlation {noise.correlation:z.2f} between "
            "neighbours"
        ]

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> NoisyExample:
        example = super().example(file, target, plane)
        return NoisyExample(**vars(example), measured=Measurements(example, file.path))
