"""Adam, and SOAP: Adam in the eigenbasis of each filter's gradients (Vyas et al., 2024).

A filter's channels and taps are strongly correlated, which Adam's one scale per weight cannot undo.
Here a filter is an (outputs, inputs, taps) array with a small basis for each of the three axes.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from segtool.ops.arguments import Moments, Rates
from segtool.ops.reference.soap import rotated
from segtool.ops.soap import soap_step

_MOMENTUM, _VARIANCE, _COVARIANCE = 0.9, 0.99, 0.97
_LARGEST_RATIO = 6  # Of a squared mean to its mean square, in Adam with those rates.
_EPSILON = 1e-10
# The bases move slowly, so after the first steps they are updated only now and then.
_EARLY_STEPS, _OBSERVE_EVERY, _REFRESH_EVERY = 100, 4, 40
# On a GPU, an update of the bases takes as long as many steps.
SETTLED_STEPS = _GPU_REFRESH_EVERY = 200
_DECAY_EVERY = 8


class Optimizer:
    """Not a `torch.optim.Optimizer`, whose first use spends seconds importing the compiler."""

    def __init__(self, parameters: Iterable[Tensor], rotate: bool, decay: float = 0.0) -> None:
        self.parameters, self._rotates, self._decay = list(parameters), rotate, decay
        self.moments = [_start(p, rotate and p.dim() == 4) for p in self.parameters]

    @property
    def cycle(self) -> int:
        """After `SETTLED_STEPS`, its work repeats after this many."""
        rarely = self._rotates and not self.parameters[0].is_cpu
        return _GPU_REFRESH_EVERY if rarely else _REFRESH_EVERY

    def step_size(self, number: int, learning_rate: float) -> float:
        """Steps are numbered from 1."""
        return learning_rate * math.sqrt(1 - _VARIANCE**number) / (1 - _MOMENTUM**number)

    def observes(self, number: int) -> bool:
        """Whether that step's gradients go into the covariances."""
        return self._rotates and (number <= _EARLY_STEPS or number % _OBSERVE_EVERY == 0)

    @torch.no_grad()
    def update(self, size: float | Tensor, observes: bool) -> None:
        """The part of a step that a graph can replay. Uses up the gradients."""
        rates = Rates(size, _MOMENTUM, _VARIANCE, _COVARIANCE if observes else 1.0, _EPSILON)
        soap_step(self.parameters, self.moments, rates)
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def tidy(self, number: int, learning_rate: float) -> None:
        """The rest, which is due only now and then."""
        if self._decay and number % _DECAY_EVERY == 0:
            kept = math.exp(-_DECAY_EVERY * learning_rate * self._decay)
            torch._foreach_mul_([p for p in self.parameters if p.dim() == 4], kept)
        every = 10 if number <= _EARLY_STEPS else _REFRESH_EVERY
        if number == 1 or number % (every if number <= SETTLED_STEPS else self.cycle) == 0:
            for moments in self.moments:
                if moments.bases:
                    _refresh(moments)

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        tensors: dict[str, Tensor] = {}
        for i, (mean, square, bases, covariances) in enumerate(self.moments):
            tensors |= {f"mean.{i}": mean, f"square.{i}": square}
            for name, group in ("basis", bases), ("covariance", covariances):
                tensors |= {f"{name}.{i}.{dim}": t for dim, t in enumerate(group)}
        return tensors


def _start(parameter: Tensor, rotate: bool) -> Moments:
    sizes = parameter.flatten(2).shape if rotate else ()
    bases = [torch.eye(size, device=parameter.device) for size in sizes]
    mean, square = (parameter.new_zeros(parameter.shape) for _ in range(2))
    return Moments(mean, square, bases, [torch.zeros_like(basis) for basis in bases])


def _refresh(moments: Moments) -> None:
    """One round of power iteration. Adam's variances follow their vectors' new order."""
    turns = []
    for dim, (basis, covariance) in enumerate(zip(moments.bases, moments.covariances, strict=True)):
        turned = covariance / (covariance.trace() + 1e-30)
        turned.diagonal().add_(1e-7)  # This keeps the vectors of dead channels where they are.
        order = turned.diagonal().argsort(descending=True, stable=True)
        squares = moments.square.flatten(2)
        squares.copy_(squares.index_select(dim, order))
        turns.append(turn := torch.linalg.qr(turned[:, order])[0])
        basis.copy_(basis @ turn)
        covariance.copy_(turn.T @ covariance @ turn)
    moments.mean.copy_(rotated(moments.mean, turns))
    # A mean may have turned to where no gradient has been, and its step would have no bound.
    moments.square.clamp_(min=moments.mean.square() / _LARGEST_RATIO)
