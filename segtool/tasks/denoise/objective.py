"""Crops count alike, whatever their noise."""

from segtool.tasks.parts import Loss, Metric, Model
from segtool.tasks.pictures.objective import PictureObjective, log_per_crop
from segtool.tasks.pictures.sampler import PictureBatch

_LEAST_ERROR = 2e-7


class DenoiserObjective(PictureObjective):
    metric = Metric("psnr", "PSNR", "dB", crops="training crops, with noise of many strengths")

    def loss(self, model: Model, batch: PictureBatch) -> Loss:
        errors = (model(batch.input) - batch.target).square()
        return log_per_crop(errors, batch.weight, batch.floor + _LEAST_ERROR)
