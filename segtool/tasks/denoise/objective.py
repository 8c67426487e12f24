"""Crops count alike, whatever their noise."""

from segtool import ops
from segtool.tasks.parts import Loss, Metric, Model
from segtool.tasks.pictures.objective import PictureObjective, log_per_crop
from segtool.tasks.pictures.sampler import PictureBatch

_LEAST_ERROR = 2e-7
# Colours and intensities get measured, so an error in a block's mean counts that many times more.
_BLOCK, _DRIFT = 12, 3.0


class DenoiserObjective(PictureObjective):
    metric = Metric("psnr", "PSNR", "dB", crops="training crops, with noise of many strengths")
    shift = 15.0
    """The same weight, for the mean of a whole crop."""

    def loss(self, model: Model, batch: PictureBatch) -> Loss:
        errors = model(batch.input) - batch.target
        counted = errors if batch.weight is None else errors * batch.weight
        blocks = ops.avg_pool2d(counted, _BLOCK, ceil_mode=True)
        drift = _DRIFT * blocks.square().mean((1, 2, 3))
        drift += self.shift * blocks.mean((2, 3)).square().mean(1)
        floor = batch.floor + _LEAST_ERROR + drift
        return log_per_crop(errors.square(), batch.weight, floor)
