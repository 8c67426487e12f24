"""Learning to denoise from clean pictures, to which noise is added."""

from typing import NamedTuple

import numpy as np
import torch

from segtool.data.batches import Batch, Sample
from segtool.data.example import Example
from segtool.tasks.denoiser import Denoiser, spots

# The share of crops with less noise than was asked for, and how little.
_LIGHTER, _LIGHTEST = 0.3, 0.02


class _Level(NamedTuple):
    floor: float
    """An error too small to chase."""
    sigma: float
    photons: float
    low: float
    high: float
    """Real files are clipped to these and papers' test noise is not, so the model meets both."""


class Denoise(Denoiser):
    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        x, weight, level = self._clean(example, rng)
        if self.config.noise.kind == "poisson":
            lit, photons = x.clip(min=0), level.photons
            noisy = x + (rng.poisson(lit * photons) / photons - lit).astype(np.float32)
        else:
            noisy = x + level.sigma * rng.standard_normal(x.shape, np.float32)
        noisy = noisy.clip(level.low, level.high) if rng.random() < 0.5 else noisy
        floor = np.full((1, 1, 1), level.floor, np.float32)
        return self.packed(noisy, x, weight)._replace(extra=floor)

    def piece(self, examples: list[Example], rng: np.random.Generator) -> Sample:
        """Clean. Its extra is its level, and whether it is one channel repeated."""
        crop = self.turned_crop(examples, 2 * self.config.train.crop, rng)
        x, weight, level = self._clean(crop, rng)
        level = level if rng.random() < 0.5 else level._replace(low=-np.inf, high=np.inf)
        terms = np.array([[[*level, x.shape[2] == 1]]], np.float32)
        return self.packed(x, None, weight)._replace(extra=terms)

    def finished(self, batch: Batch, generator: torch.Generator) -> Batch:
        assert batch.extra is not None
        x, (_, sigma, photons, low, high, grey) = batch.input, batch.extra.split(1, 1)
        if self.config.noise.kind == "poisson":
            noise = torch.poisson((lit := x.clamp(min=0)) * photons, generator) / photons - lit
        else:
            noise = sigma * torch.empty_like(x).normal_(generator=generator)
        return batch._replace(input=(x + noise.where(grey == 0, noise[:, :1])).clamp(low, high))

    def _clean(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray | None, _Level]:
        x, _, weight = self.values(example, rng)
        noise = self.config.noise
        sigma = rng.uniform(min(noise.sigma), max(noise.sigma)) / 255
        sigma = (0.5 / noise.photons) ** 0.5 if noise.kind == "poisson" else sigma
        # Whatever the noise, it must learn to leave a picture that has less of it alone.
        factor = _LIGHTEST ** rng.random() if rng.random() < _LIGHTER else 1.0
        low, high = min(0, x.min()), max(1, x.max())
        x = np.minimum(x + spots(x.shape, sigma * factor, rng), high)
        floor = 0.01 * sigma**2 * factor + 1e-6
        return x, weight, _Level(floor, sigma * factor, noise.photons / factor**2, low, high)
