"""What a segmenter minimises, from whole masks and from strokes."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from segtool.tasks.parts import Loss

_RARITY = 0.4  # A class's weight is its share to minus this power.
_STEADYING = 0.3  # Of a class's usual area. It steadies the Dice of one that a batch lacks.
_LEAST_CHANCE = 1e-37  # Keeps the loss that is shown finite. The gradient needs no such floor.
_DOUBT = 0.15  # How much all of the unlabelled pixels weigh against the strokes.
_LEAST_AREA, _MOST_RIVALS = 0.01, 8  # For each class. A rare one would be lost among many.
_TALLIED = np.s_[..., ::4, ::4]


def mask_loss(scores: Tensor, labels: Tensor, shares: tuple[float, ...]) -> Loss:
    """Cross-entropy, and a soft Dice that gives each class an equal say.

    `labels` are (N, H, W) and count from 1. The tally is each class's hits, then its unions.
    """
    truth = labels.long() - 1
    with torch.autocast(scores.device.type, enabled=False):
        objective, total, terms = _Objective.apply(
            scores.float(), truth, _on_device(shares, scores.device)
        )
    return Loss(total, terms, objective, _tally(scores.detach()[_TALLIED], truth[_TALLIED]))


def stroke_loss(scores: Tensor, labels: Tensor, inside: Tensor) -> Loss:
    """How much of a class someone painted says nothing of its area. So each class weighs as much
    as the area that the network finds for it in these crops. Unlabelled pixels lean towards those
    areas, which keeps a small class from spreading to wherever no stroke forbids it."""
    classes = torch.arange(1, 1 + scores.shape[1], device=labels.device)[:, None]
    surprises = -scores.float().contiguous().flatten(2).log_softmax(1)
    inside, painted = inside.flatten(1)[:, None], labels.flatten(1)[:, None] == classes
    areas = ((-surprises.detach()).exp() * inside).sum((0, 2)) / inside.sum()
    counts, blank = painted.sum((0, 2)), inside & (labels.flatten(1)[:, None] == 0)
    weights = areas.clamp(min=_LEAST_AREA * min(len(areas), _MOST_RIVALS)) / counts.clamp(min=1)
    total, terms = (weights * (surprises * painted).sum((0, 2))).sum(), (weights * counts).sum()
    doubt = (areas * (surprises * blank).sum((0, 2))).sum() / blank.sum().clamp(min=1)
    tally = _tally(scores.detach()[_TALLIED], labels[_TALLIED].long() - 1)
    return Loss(total.detach(), terms, total / terms.clamp(min=1e-6) + _DOUBT * doubt, tally)


class _Objective(torch.autograd.Function):
    """Its gradient is written out: autograd would pass over all the scores a dozen times."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, truth: Tensor, usual: Tensor) -> tuple[Tensor, ...]:
        chances, truth = scores.contiguous().flatten(2).softmax(1), truth.flatten(1)[:, None]
        labelled, classes = (truth >= 0).float(), truth.clamp(min=0)
        right = chances.gather(1, classes) * labelled
        pairs = torch.stack([labelled, right, -(right + _LEAST_CHANCE).log() * labelled]).flatten(1)
        areas, hits, surprises = _sums_by_class(pairs, classes.flatten(), len(usual))
        weights = usual**-_RARITY
        total, terms = (weights * surprises).sum(), (weights * areas).sum()
        steady = _STEADYING * usual * areas.sum() + 1
        sizes = (chances * labelled).sum((0, 2)) + areas + steady
        dice, scale = (2 * hits + steady) / sizes, 1 / terms.clamp(min=1e-6)
        slopes = torch.stack([dice / sizes / len(usual), -2 / sizes / len(usual), weights * scale])
        ctx.save_for_backward(chances, labelled, classes, right, slopes)
        ctx.mark_non_differentiable(total, terms)
        ctx.shape = scores.shape
        return total * scale + 1 - dice.mean(), total, terms

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        chances, labelled, classes, right, slopes = ctx.saved_tensors
        by_area, by_hit, by_surprise = slopes * grad
        own = by_hit.take(classes) * right - by_surprise.take(classes) * labelled
        pushes = chances * by_area[:, None]
        level = pushes.sum(1, keepdim=True).mul_(labelled).add_(own)
        pushes.mul_(labelled).addcmul_(chances, level, value=-1).scatter_add_(1, classes, own)
        return pushes.view(ctx.shape), None, None


def _sums_by_class(rows: Tensor, classes: Tensor, count: int) -> Tensor:
    if rows.is_cpu:
        return rows.new_zeros(len(rows), count).scatter_add_(1, classes.expand_as(rows), rows)
    # A GPU's threads would queue at those few sums, and add in any order.
    return (rows[:, None] * (classes == torch.arange(count, device=rows.device)[:, None])).sum(2)


def _tally(scores: Tensor, truth: Tensor) -> Tensor:
    classes = torch.arange(scores.shape[1], device=truth.device)[:, None]
    found = scores.max(1).indices.where(truth >= 0, -1).flatten() == classes
    there = truth.flatten() == classes
    return torch.cat([found & there, found | there]).sum(1).float()


@cache
def _on_device(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A copy in each step would wait for the GPU."""
    return torch.tensor(values, device=device)
