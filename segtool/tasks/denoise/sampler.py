"""Clean crops, with made-up noise."""

import numpy as np
from torch import Tensor

from segtool.data.chances import Chances
from segtool.data.crop_buffer import CropBuffer
from segtool.data.example import Example
from segtool.ops.geometry import as_channels_last
from segtool.tasks.denoise.scenery import choose_scenery, restaged
from segtool.tasks.denoise.spots import add_spots, choose_spots
from segtool.tasks.denoise.varied import choose_noise, with_noise, without_unused
from segtool.tasks.parts import Numbers, per_crop
from segtool.tasks.pictures.sampler import (
    PictureBatch,
    PictureSampler,
    Sizes,
    passes_of,
    random_crops,
)

# The share of crops with less noise than was asked for, and how little. Whatever the noise, the
# model must learn to leave a picture that has less of it alone.
_LIGHTER, _LIGHTEST = 0.3, 0.02
# With varied noise, that share has only a good photograph's grain, which is to stay as it is. Its
# sigma is up to this much of the least that was asked for.
_NEARLY_CLEAN, _GRAIN = 0.13, 0.6
_CLIPPED = 0.5  # Real files are clipped and papers' test noise is not, so the model meets both.


class NoiseSampler(PictureSampler):
    def placed(
        self,
        buffer: CropBuffer,
        examples: list[Example],
        sizes: Sizes,
        chances: Chances,
        typical: bool = False,
    ) -> Numbers:
        noise, passes = self.config.noise, passes_of(examples, chances)
        chosen = random_crops(buffer, examples, passes, sizes, chances)
        sources = (e.conversion.passes[n].source for e, n in zip(examples, passes, strict=True))
        grey = np.array([source.stop - source.start == 1 for source in sources])
        if noise.kind == "varied":
            return chosen | self._varied(buffer, chosen, grey, chances, typical)
        usual = chances.uniform(min(noise.sigma), max(noise.sigma)) / 255
        if noise.kind == "poisson":
            usual[:] = (0.5 / noise.photons) ** 0.5
        elif typical:
            usual[:] = np.mean(noise.sigma) / 255
        factor = _LIGHTEST ** (chances.random() * (chances.random() < _LIGHTER * (not typical)))
        sigma, floor = usual * factor, 0.01 * usual**2 * factor + 1e-6
        slack = np.where(chances.random() < _CLIPPED, 0, np.inf)
        return chosen | {
            **choose_spots(buffer, chosen, self.config.model.channels, sigma, grey, chances),
            "terms": per_crop(sigma, noise.photons / factor**2, floor, slack, grey),
        }

    def _varied(
        self, buffer: CropBuffer, crops: Numbers, grey: np.ndarray, chances: Chances, typical: bool
    ) -> Numbers:
        ends, channels = np.log(self.config.noise.sigma), self.config.model.channels
        sigma = np.exp(
            chances.uniform(*([ends.mean()] * 2 if typical else [ends.min(), ends.max()]))
        )
        lighter = chances.happens(_NEARLY_CLEAN * (not typical))
        sigma = (
            np.where(lighter, np.exp(ends.min()) * _GRAIN * chances.uniform(_LIGHTEST, 1), sigma)
            / 255
        )
        scenery, grey = choose_scenery(channels, grey, chances)
        noise = choose_noise(channels, sigma, grey, ~lighter, chances)
        return {
            **scenery,
            **(noise if buffer.holds else without_unused(noise)),  # A graph cannot vary.
            **choose_spots(buffer, crops, channels, sigma, grey, chances),
            "terms": per_crop(0.01 * sigma**2 + 2e-6, 1, lighter),
        }

    def gathered(
        self, buffer: CropBuffer, chosen: dict[str, Tensor], chances: Chances
    ) -> PictureBatch:
        x, _, weight, _ = super().gathered(buffer, chosen, chances)
        if self.config.noise.kind == "varied":
            floor, white, lighter = chosen["terms"]
            add_spots(chosen, white, x := restaged(x, chosen))
            given, target = with_noise(x, chosen, chances)
            given, target = map(as_channels_last, (given, target.lerp_(given, lighter)))
            return PictureBatch(given, target, weight, floor.flatten())
        sigma, photons, floor, slack, grey = chosen["terms"]
        low, high = x.amin((1, 2, 3), True).clamp_(max=0), x.amax((1, 2, 3), True).clamp_(min=1)
        add_spots(chosen, high, x)
        if self.config.noise.kind == "poisson":
            noise = chances.poisson((lit := x.clamp(min=0)) * photons) / photons - lit
        else:
            noise = chances.normal(x).mul_(sigma)
        noisy = x + noise.lerp(noise[:, :1], grey)
        return PictureBatch(noisy.clamp_(low - slack, high + slack), x, weight, floor.flatten())
