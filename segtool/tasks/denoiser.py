"""What the tasks that add noise to clean crops, and learn to take it off, share."""

import numpy as np
import torch

from segtool.data.batches import Batch
from segtool.tasks.picture_task import PictureTask, log_per_crop
from segtool.tasks.protocol import Loss, Model

_SPOTTED, _MOST_SPOTS = 0.15, 6
_HALO_WIDTH, _HALO_PEAK = 2.5, 0.1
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
    colours = rng.uniform(0.5, 1, (count, shape[2])) * (sigma * peaks)[:, None]
    # Optics put some of the light in a halo, which lies below the noise.
    radii = np.r_[radii, radii * _HALO_WIDTH][:, None]
    colours = np.r_[colours, colours * rng.uniform(0, _HALO_PEAK, (count, 1))]
    down, across = (
        np.exp(
            -0.5 * ((np.arange(n) - np.tile(rng.uniform(0, n, (count, 1)), (2, 1))) / radii) ** 2
        )
        for n in shape[:2]
    )
    lines = (across[:, :, None] * colours[:, None]).reshape(2 * count, -1)
    # On a large crop, NumPy's product would wake a second pool of threads beside torch's.
    return (torch.from_numpy(down.T) @ torch.from_numpy(lines)).float().numpy().reshape(shape)
