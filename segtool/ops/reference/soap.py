"""The optimiser's step."""

import torch
from torch import Tensor

from segtool.ops.arguments import Moments, Rates


def soap_step(
    parameters: list[Tensor], grads: list[Tensor], moments: list[Moments], rates: Rates
) -> None:
    means, squares = [m.mean for m in moments], [m.square for m in moments]
    grads = [rotated(grad, m.bases) for grad, m in zip(grads, moments, strict=True)]
    for grad, m in zip(grads, moments, strict=True) if rates.covariance < 1 else ():
        for dim, covariance in enumerate(m.covariances):
            rows = grad.flatten(2).movedim(dim, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=rates.covariance, alpha=1 - rates.covariance)
    torch._foreach_lerp_(means, grads, 1 - rates.momentum)
    torch._foreach_mul_(squares, rates.variance)
    torch._foreach_addcmul_(squares, grads, grads, 1 - rates.variance)
    scales = torch._foreach_sqrt(squares)
    torch._foreach_add_(scales, rates.epsilon)
    pairs = zip(torch._foreach_div(means, scales), moments, strict=True)
    updates = [rotated(update, [basis.T for basis in m.bases]) for update, m in pairs]
    torch._foreach_mul_(updates, rates.step)
    torch._foreach_sub_(parameters, updates)


def rotated(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Each product moves the axis that it turned to the back, so all of them restore the order."""
    y = x
    for basis in bases:
        y = y.reshape(len(basis), -1).T @ basis
    return y.view(x.shape)
