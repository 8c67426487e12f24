"""Measuring each picture's noise."""

from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np

from segtool.config.draft import Draft
from segtool.config.tables import Config
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.images.formats.read import ImageFile
from segtool.images.noise.measuring import Noise, measure_noise, scattered
from segtool.tasks.pictures.fitting import PictureFitting


@dataclass(eq=False)
class NoisyExample(Example):
    noises: list[Noise]
    """Of the whole plane, for each pass."""

    def values(self, number: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Those of a pass, and which of them are shown."""
        source = self.conversion.passes[number].source
        x = self.conversion.enter(self.input, source)
        return x, None if self.shown is None else source.of(self.shown)


def of_bytes(config: Config) -> bool:
    return config.input.ranges == {"uint8": [0, 255]}


class NoiseFitting(PictureFitting):
    @classmethod
    def fit(cls, draft: Draft, dataset: Dataset) -> None:
        super().fit(draft, dataset)
        draft.fit("model", clamp_input=of_bytes(draft.config))  # It meets nothing beyond bytes.
        draft.require("train", validation=0.0)  # With no clean picture, there is nothing to score.
        example = cls(draft.config).example
        found = dataset.required(dataset.sample(lambda *source: example(*source).noises[0]))
        facts = {
            "sigma": round(255 * median(noise.typical for noise in found), 2),
            "correlation": round(median(noise.correlation for noise in found), 2),
            "growth": round(median(noise.growth for noise in found), 2),
            "independent": round(fmean(noise.independent for noise in found), 2),
            "additive": fmean(noise.additive for noise in found) > 0.5,
        }
        draft.require("noise", measured=facts)

    def remarks(self) -> list[str]:
        if (noise := self.config.noise.measured) is None:
            return []
        shares = {"independent": noise.independent, "correlated": 1 - noise.independent}
        kinds = " and ".join(f"{kind} in {share:.0%}" for kind, share in shares.items() if share)
        sigmas = " and ".join(
            f"{noise.sigma / 255 * (white - black):.4g} in {dtype} values"
            for dtype, (black, white) in self.config.input.ranges.items()
        )
        return [
            f"typical noise: sigma {sigmas}, {noise.growth:.1f} times "
            f"as strong in the light as in the dark, correlation {noise.correlation:z.2f} between "
            "neighbours",
            f"learning from noise that is made like each picture's own: {kinds} of them",
        ]

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> NoisyExample:
        example = NoisyExample(**vars(super().example(file, target, plane)), noises=[])
        part, passes = example.map(scattered), range(len(example.conversion.passes))
        return replace(example, noises=[measure_noise(*part.values(number)) for number in passes])
