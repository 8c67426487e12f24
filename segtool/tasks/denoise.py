"""Learning to denoise from clean pictures, to which noise is added."""

import numpy as np

from segtool.tasks.picture_task import PictureTask


class Denoise(PictureTask):
    def lesson(
        self, x: np.ndarray, y: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        noise = self.config.noise
        if noise.kind == "poisson":
            lit = x.clip(min=0)
            noisy = x + (rng.poisson(lit * noise.photons) / noise.photons - lit).astype(np.float32)
        else:
            sigma = (noise.sigma[0] + rng.random() * (noise.sigma[-1] - noise.sigma[0])) / 255
            noisy = x + sigma * rng.standard_normal(x.shape, np.float32)
        # Real files are clipped and the papers' test noise is not, so the model meets both.
        return noisy.clip(min(0, x.min()), max(1, x.max())) if rng.random() < 0.5 else noisy, x
