"""What a segmenter minimises: cross-entropy, and a soft Dice that gives each class an equal say."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.tasks.protocol import Loss

_RARITY = 0.4  # A class's weight is its share to minus this power.
_STEADYING = 0.3  # Of a class's usual area. It steadies the Dice of one that a batch lacks.
_TALLIED = np.s_[..., ::4, ::4]


def mask_loss(scores: Tensor, labels: Tensor, shares: tuple[float, ...]) -> Loss:
    """`labels` are (N, H, W) and count from 1. The tally is each class's hits, then its unions."""
    logs, truth = scores.float().contiguous().log_softmax(1), labels.long() - 1
    usual = _on_device(shares, logs.device)
    weights, labelled, classes = usual**-_RARITY, truth >= 0, truth.clamp(min=0)
    areas = torch.zeros_like(usual).scatter_add(0, classes.flatten(), labelled.flatten().float())
    total = F.nll_loss(logs, truth, weights, ignore_index=-1, reduction="sum")
    terms = (weights * areas).sum()

    chances = logs.exp() * labelled[:, None]
    right = chances.gather(1, classes[:, None]).flatten()
    hits = torch.zeros_like(usual).scatter_add(0, classes.flatten(), right)
    steady = _STEADYING * usual * areas.sum() + 1
    dice = (2 * hits + steady) / (chances.sum((0, 2, 3)) + areas + steady)
    objective = total / terms.clamp(min=1e-6) + 1 - dice.mean()
    return Loss(total, terms, objective, _tally(logs.detach()[_TALLIED], truth[_TALLIED]))


def _tally(scores: Tensor, truth: Tensor) -> Tensor:
    classes = torch.arange(scores.shape[1], device=truth.device)[:, None]
    found = scores.max(1).indices.where(truth >= 0, -1).flatten() == classes
    there = truth.flatten() == classes
    return torch.cat([found & there, found | there]).sum(1).float()


@cache
def _on_device(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A copy in each step would wait for the GPU."""
    return torch.tensor(values, device=device)
