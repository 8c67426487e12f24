"""What the tasks that add noise to clean crops, and learn to take it off, share."""

from segtool.data.batches import Batch
from segtool.tasks.picture_task import PictureTask, log_per_crop
from segtool.tasks.protocol import Command, Loss, Model

_LEAST_ERROR = 2e-7


class Denoiser(PictureTask):
    command: Command = "denoise"
    denoises = True

    def loss(self, model: Model, batch: Batch) -> Loss:
        """Crops count alike, whatever their noise. `extra` is an error too small to chase."""
        assert batch.extra is not None
        errors = (model(batch.input) - batch.target).square()
        return log_per_crop(errors, batch.weight, batch.extra[:, 0, 0, 0] + _LEAST_ERROR)
