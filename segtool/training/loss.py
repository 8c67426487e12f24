"""What each task minimises."""

from collections.abc import Callable

import torch
from torch import Tensor

from segtool.training.batches import Batch

Model = Callable[[Tensor], Tensor]


def squared_error(
    model: Model, batch: Batch, consistency: float = 0.0, teacher: Model | None = None
) -> tuple[Tensor, Tensor]:
    """The sum over the batch, and the number of values in that sum."""
    weight = batch.weight
    if batch.choices is None:
        errors = (model(batch.input) - batch.target).square()
    else:
        errors = _neighbour_errors(model, batch, batch.choices, consistency, teacher or model)
        if weight is not None:
            weight = torch.mul(*neighbours(weight, batch.choices))
    if weight is None:
        return errors.sum(), errors.new_full((), errors.numel())
    return (errors * weight).sum(), weight.sum() * errors.shape[1]


def neighbours(x: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Two half-size pictures, whose pixels are side by side in each 2x2 window of `x`.

    A choice's low two bits name the first pixel, and the third says which way the second lies.
    """
    batch, _, rows, columns = choices.shape
    corners = torch.arange(batch * x.shape[2] * x.shape[3], device=x.device)
    corners = corners.view(batch, 1, *x.shape[2:])[..., : 2 * rows : 2, : 2 * columns : 2]
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2)

    def take(position: Tensor) -> Tensor:
        index = corners + (position >> 1) * x.shape[3] + (position & 1)
        return pixels[index[:, 0]].permute(0, 3, 1, 2)

    first = choices & 3
    return take(first), take(first ^ (1 + (choices >> 2)))


def _neighbour_errors(
    model: Model, batch: Batch, choices: Tensor, consistency: float, teacher: Model
) -> Tensor:
    """Neighbor2Neighbor (Huang et al., 2021): predict each noisy pixel from the one beside it.

    Neighbours differ in truth too, and chasing that would blur. The consistency term allows them
    the gap that the model itself finds between them at full size.
    """
    source, target = neighbours(batch.input, choices)
    if not consistency:
        return (model(source) - target).square()
    with torch.no_grad():
        gap = torch.sub(*neighbours(teacher(batch.input), choices))
    miss = model(source) - target
    return (miss.square() + consistency * (miss - gap).square()) / (1 + consistency)
