"""Learning to denoise from clean pictures, to which noise is added."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import NoiseConfig
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.example import Example
from segtool.tasks.denoiser import Denoiser
from segtool.tasks.picture_sampler import Numbers, PictureSampler, per_crop
from segtool.tasks.protocol import Sampler
from segtool.tasks.spots import choose_spots, light_of, spots

# The share of crops with less noise than was asked for, and how little. Whatever the noise, the
# model must learn to leave a picture that has less of it alone.
_LIGHTER, _LIGHTEST = 0.3, 0.02
_CLIPPED = 0.5  # Real files are clipped and papers' test noise is not, so the model meets both.


class Denoise(Denoiser):
    metric = Denoiser.metric._replace(crops="training crops, with noise of many strengths")

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        (x, _, weight), noise = self.values(example, rng), self.config.noise
        usual = rng.uniform(min(noise.sigma), max(noise.sigma))
        factor = _LIGHTEST ** rng.random() if rng.random() < _LIGHTER else 1.0
        sigma, photons, floor = _levels(noise, usual, factor)
        low, high = min(0, x.min()), max(1, x.max())
        x = np.minimum(x + spots(x.shape, sigma, rng), high)
        if noise.kind == "poisson":
            lit = x.clip(min=0)
            noisy = x + (rng.poisson(lit * photons) / photons - lit).astype(np.float32)
        else:
            noisy = x + sigma * rng.standard_normal(x.shape, np.float32)
        noisy = noisy.clip(low, high) if rng.random() < _CLIPPED else noisy
        return self.packed(noisy, x, weight)._replace(extra=np.full((1, 1, 1), floor, np.float32))

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        return _NoiseSampler(self, cache, rng, device)


class _NoiseSampler(PictureSampler):
    def choose(self, step: int, rng: np.random.Generator) -> Numbers:
        (pieces, chosen), config = self.placed(step, rng), self.task.config
        count, noise, facts = len(pieces), config.noise, self.buffer.held.facts
        usual = rng.uniform(min(noise.sigma), max(noise.sigma), count)
        factor = np.where(rng.random(count) < _LIGHTER, _LIGHTEST ** rng.random(count), 1)
        sigma, photons, floor = _levels(noise, usual, factor)
        grey = np.array([facts[piece] for piece in pieces])
        shape = chosen["rows"].shape[1], chosen["columns"].shape[1], config.model.channels
        slack = np.where(rng.random(count) < _CLIPPED, 0, np.inf)
        return chosen | {
            "spots": choose_spots(shape, sigma, grey, rng),
            "terms": per_crop(sigma, photons, floor, slack, grey),
        }

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        x, _, weight, _ = super().cut(chosen, generator)
        sigma, photons, floor, slack, grey = chosen["terms"]
        low, high = x.amin((1, 2, 3), True).clamp_(max=0), x.amax((1, 2, 3), True).clamp_(min=1)
        x = x.add_(light_of(chosen["spots"], x.shape[2], x.shape[3])).clamp_(max=high)
        if self.task.config.noise.kind == "poisson":
            noise = torch.poisson((lit := x.clamp(min=0)) * photons, generator) / photons - lit
        else:
            noise = torch.empty_like(x).normal_(generator=generator).mul_(sigma)
        noisy = x + noise.lerp(noise[:, :1], grey)
        return Batch(noisy.clamp_(low - slack, high + slack), x, weight, floor)


def _levels(noise: NoiseConfig, usual: Any, factor: Any) -> tuple[Any, Any, Any]:
    """For one crop or many: its sigma, its photons at white, and an error too small to chase."""
    sigma = (0.5 / noise.photons) ** 0.5 if noise.kind == "poisson" else usual / 255
    return sigma * factor, noise.photons / factor**2, 0.01 * sigma**2 * factor + 1e-6
