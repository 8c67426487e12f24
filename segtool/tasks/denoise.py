"""Learning to denoise from clean pictures, to which noise is added."""

import numpy as np

from segtool.data.batches import Sample
from segtool.data.example import Example
from segtool.tasks.denoiser import Denoiser, spots

# The share of crops with less noise than was asked for, and how little.
_LIGHTER, _LIGHTEST = 0.3, 0.02


class Denoise(Denoiser):
    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        x, _, weight = self.values(example, rng)
        noise = self.config.noise
        sigma = rng.uniform(min(noise.sigma), max(noise.sigma)) / 255
        sigma = (0.5 / noise.photons) ** 0.5 if noise.kind == "poisson" else sigma
        # Whatever the noise, it must learn to leave a picture that has less of it alone.
        factor = _LIGHTEST ** rng.random() if rng.random() < _LIGHTER else 1.0
        low, high = min(0, x.min()), max(1, x.max())
        x = np.minimum(x + spots(x.shape, sigma * factor, rng), high)
        if noise.kind == "poisson":
            lit, photons = x.clip(min=0), noise.photons / factor**2
            noisy = x + (rng.poisson(lit * photons) / photons - lit).astype(np.float32)
        else:
            noisy = x + sigma * factor * rng.standard_normal(x.shape, np.float32)
        # Real files are clipped and the papers' test noise is not, so the model meets both.
        noisy = noisy.clip(low, high) if rng.random() < 0.5 else noisy
        floor = np.full((1, 1, 1), 0.01 * sigma**2 * factor + 1e-6, np.float32)
        return self.packed(noisy, x, weight)._replace(extra=floor)
