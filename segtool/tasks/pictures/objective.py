"""Squared errors, and PSNR."""

import math
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.images.picture import as_values
from segtool.images.sheet import Panel
from segtool.images.values.metrics import psnr
from segtool.model.network import Network
from segtool.tasks.parts import Loss, Metric, Model, Objective
from segtool.tasks.pictures.sampler import PictureBatch

_CHECKED_SIDE, _BLOCK = 128, 8


class PictureObjective(Objective):
    metric = Metric("psnr", "PSNR", "dB")

    def loss(self, model: Model, batch: PictureBatch) -> Loss:
        return weighted_sum((model(batch.input) - batch.target).square(), batch.weight)

    def score(self, loss: float, tally: Tensor) -> float:
        return psnr(loss)

    def validate(self, model: Model, held_out: list[PictureBatch]) -> float:
        sums = (weighted_sum((model(b.input) - b.target).square(), b.weight) for b in held_out)
        return fmean(psnr(float(total / count.clamp(min=1))) for total, count, *_ in sums)

    def fault(self, network: Network, held_out: list[PictureBatch], settled: bool) -> str | None:
        errors, targets, sums = [], [], torch.zeros(3)
        for batch in held_out:
            top, left = (max(length - _CHECKED_SIDE, 0) // 2 for length in batch.input.shape[2:])
            area = np.s_[..., top : top + _CHECKED_SIDE, left : left + _CHECKED_SIDE]
            x, target = batch.input[area], batch.target[area]
            output, blank = network(torch.cat([x, torch.full_like(x, 0.5)])).split(len(x))
            counted = (
                torch.ones_like(target, dtype=torch.bool)
                if batch.weight is None
                else batch.weight[area] > 0
            )
            errors.append((output - target)[counted])
            targets.append(target[counted])
            spreads = (
                _coarse(output - blank),
                _coarse(target),
                target.var((2, 3), correction=0).mean(),
            )
            sums += torch.stack(spreads).cpu()
        error, flat = torch.cat(errors).square().mean(), torch.cat(targets).var(correction=0)
        if error > (2 * flat + 0.01 if settled else 4):
            return "diverged: a blank picture would be closer to the truth than its output is"
        response, structure, spread = sums.tolist()
        # Noise alone leaves a 64th of its variance in the blocks, and is rightly flattened.
        if (
            structure > spread / 16 + 1e-6
            and response < structure * (0.05 if settled else 1e-5) ** 2
        ):
            return "collapsed: its output does not follow its input"
        return None

    def preview(self, model: Model, batch: PictureBatch) -> list[Panel]:
        panels = {"input": batch.input, "output": model(batch.input)}
        if not torch.equal(batch.target, batch.input):
            panels["target"] = batch.target
        if batch.weight is not None:
            counted = batch.weight.amax(1, keepdim=True) > 0
            panels = {caption: x.where(counted, 1) for caption, x in panels.items()}
        return [(caption, as_values(x)) for caption, x in panels.items()]


def weighted_sum(errors: Tensor, weight: Tensor | None) -> Loss:
    if weight is None:
        return Loss(errors.sum(), errors.new_full((), errors.numel()))
    return Loss((errors * weight).sum(), weight.sum())


def log_per_crop(errors: Tensor, weight: Tensor | None, floor: Tensor | float) -> Loss:
    """The log of each crop's own mean error, so that a sky counts as much as a page of text."""
    if weight is None:
        # A mean's gradient would be planar, and each round would copy it back.
        means = errors.sum((1, 2, 3)) / math.prod(errors.shape[1:])
    else:
        means = (errors * weight).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp(min=1)
    objective = (means + floor).log().mean()
    return Loss(objective.detach().exp(), torch.ones_like(objective), objective)


def _coarse(x: Tensor) -> Tensor:
    """The variance of a picture's block means."""
    return ops.avg_pool2d(x, _BLOCK, ceil_mode=True).var((2, 3), correction=0).mean()
