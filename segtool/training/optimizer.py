"""Adam, and SOAP: Adam in the eigenbasis of each filter's gradients (Vyas et al., 2024).

A filter's channels and taps are strongly correlated, which Adam's one scale per weight cannot undo.
Here a filter is an (outputs, inputs, taps) array with a small basis for each of the three axes.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE, _COVARIANCE = 0.9, 0.99, 0.97
_EPSILON = 1e-10
# The bases move slowly, so after the first steps they are updated only now and then.
_EARLY_STEPS, _OBSERVE_EVERY, _REFRESH_EVERY = 100, 4, 40


class Optimizer:
    """Not a `torch.optim.Optimizer`, whose first use spends seconds importing the compiler."""

    def __init__(self, parameters: Iterable[Tensor], rotate: bool) -> None:
        self.parameters = list(parameters)
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.bases = {
            i: _Basis(p) for i, p in enumerate(self.parameters) if rotate and p.dim() == 4
        }

    @torch.no_grad()
    def step(self, number: int, learning_rate: float) -> None:
        """Steps are numbered from 1. Uses up the gradients."""
        grads = [p.grad for p in self.parameters if p.grad is not None]
        torch._foreach_lerp_(self.means, grads, 1 - _MOMENTUM)
        updates, early = list(self.means), number <= _EARLY_STEPS
        for i, basis in self.bases.items():
            if early or number % _OBSERVE_EVERY == 0:
                basis.observe(grads[i])
            if number == 1 or number % (10 if early else _REFRESH_EVERY) == 0:
                basis.refresh(self.squares[i])
            grads[i], updates[i] = basis.enter(grads[i]), basis.enter(updates[i])
        torch._foreach_mul_(self.squares, _VARIANCE)
        torch._foreach_addcmul_(self.squares, grads, grads, 1 - _VARIANCE)
        scales = torch._foreach_sqrt(self.squares)
        torch._foreach_add_(scales, _EPSILON)
        updates = list(torch._foreach_div(updates, scales))
        for i, basis in self.bases.items():
            updates[i] = basis.leave(updates[i])
        correction = math.sqrt(1 - _VARIANCE**number) / (1 - _MOMENTUM**number)
        torch._foreach_add_(self.parameters, updates, alpha=-learning_rate * correction)
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        groups = {"mean": self.means, "square": self.squares}
        for i, basis in self.bases.items():
            groups |= {f"covariance.{i}": basis.covariances, f"basis.{i}": basis.axes}
        return {f"{name}.{i}": t for name, group in groups.items() for i, t in enumerate(group)}


class _Basis:
    def __init__(self, weight: Tensor) -> None:
        self.shape = weight.shape[0], weight.shape[1], weight.shape[2] * weight.shape[3]
        self.axes = [torch.eye(size, device=weight.device) for size in self.shape]
        self.covariances = [torch.zeros_like(axis) for axis in self.axes]

    def observe(self, grad: Tensor) -> None:
        for dim, covariance in enumerate(self.covariances):
            rows = grad.reshape(self.shape).movedim(dim, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=_COVARIANCE, alpha=1 - _COVARIANCE)

    def refresh(self, squares: Tensor) -> None:
        """One round of power iteration. Adam's variances follow their vectors' new order."""
        squares = squares.view(self.shape)
        for dim, (covariance, axis) in enumerate(zip(self.covariances, self.axes, strict=True)):
            # The small share of the old vectors keeps those of dead channels where they are.
            turned = covariance @ axis / (covariance.trace() + 1e-30) + 1e-7 * axis
            order = (axis * turned).sum(0).argsort(descending=True, stable=True)
            squares.copy_(squares.index_select(dim, order))
            axis.copy_(torch.linalg.qr(turned[:, order])[0])

    def enter(self, x: Tensor) -> Tensor:
        return self._rotate(x, *self.axes)

    def leave(self, x: Tensor) -> Tensor:
        return self._rotate(x, *(axis.T for axis in self.axes))

    def _rotate(self, x: Tensor, outputs: Tensor, inputs: Tensor, taps: Tensor) -> Tensor:
        # Each product moves the axis that it turned to the back, so three restore the order.
        y = x
        for axis in outputs, inputs, taps:
            y = y.reshape(len(axis), -1).T @ axis
        return y.view(x.shape)
