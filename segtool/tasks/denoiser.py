"""What the tasks that add noise to clean crops, and learn to take it off, share."""

import numpy as np

from segtool.data.batches import Batch
from segtool.tasks.picture_task import PictureTask, log_per_crop
from segtool.tasks.protocol import Loss, Model

_SPOTTED, _MOST_SPOTS = 0.15, 6
_LEAST_ERROR = 2e-7


class Denoiser(PictureTask):
    denoises = True

    def loss(self, model: Model, batch: Batch) -> Loss:
        """Crops count alike, whatever their noise. `extra` is an error too small to chase."""
        assert batch.extra is not None
        errors = (model(batch.input) - batch.target).square()
        return log_per_crop(errors, batch.weight, batch.extra[:, 0, 0, 0] + _LEAST_ERROR)


def spots(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray | float:
    """Now and then, some stars or beads to add to a crop. Few pictures hold enough of them to
    teach that a speck well above the noise is light to be kept."""
    if rng.random() >= _SPOTTED:
        return 0.0
    count = int(rng.integers(1, _MOST_SPOTS + 1))
    radii, peaks = np.exp(rng.uniform(np.log([0.45, 4]), np.log([2.5, 40]), (count, 2))).T
    down, across = (
        np.exp(
            -0.5 * ((np.arange(length) - rng.uniform(0, length, (count, 1))) / radii[:, None]) ** 2
        )
        for length in shape[:2]
    )
    colours = rng.uniform(0.5, 1, (count, shape[2])) * (sigma * peaks)[:, None]
    return np.einsum("ny,nx,nc->yxc", down, across, colours).astype(np.float32)
