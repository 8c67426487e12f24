"""What each task minimises."""

import torch
from torch import Tensor

from segtool import ops
from segtool.model.network import Network
from segtool.training.batches import Batch
from segtool.training.self_supervision import (
    Model,
    as_clipped,
    neighbour_errors,
    neighbours,
    surrounded,
)


def squared_error(
    network: Network, batch: Batch, progress: float = 0.0, shared: Model | None = None
) -> tuple[Tensor, Tensor]:
    """The sum over the batch, and the number of values in that sum.

    `shared` is `network` as several processes train it.
    """
    model, weight = shared or network, batch.weight
    sigmas = network.config.noise.clipped or [0, 0]
    if batch.choices is not None:
        consistency = network.config.train.consistency * progress
        pupil, teacher = as_clipped(model, sigmas), as_clipped(network, sigmas)
        errors = neighbour_errors(pupil, teacher, batch.input, batch.choices, consistency)
        weight = None if weight is None else torch.mul(*neighbours(weight, batch.choices))
    elif network.config.train.task == "self-denoise":
        source, target = surrounded(batch.input)
        errors = (as_clipped(model, sigmas)(source) - target).square()
        weight = None if weight is None else -ops.max_pool2d(-weight, 3, 2)[0]
    else:
        errors = (model(batch.input) - batch.target).square()
    if weight is None:
        return errors.sum(), errors.new_full((), errors.numel())
    return (errors * weight).sum(), weight.sum() * errors.shape[1]
