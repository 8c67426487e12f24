"""Making the model in training ready to be scored."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from segtool.model.network import Network
from segtool.tasks.parts import Objective


@torch.no_grad()
def settle_batch_norm(model: Network, objective: Objective, batches: Iterable[Any]) -> None:
    """Measure BatchNorm's statistics afresh. Running averages lag far behind in a short run."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    if not norms:
        return
    momentum = norms[0].momentum
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    for batch in batches:
        objective.loss(model, batch)
    for norm in norms:
        norm.momentum = momentum


@contextmanager
def evaluating(model: Network) -> Iterator[Network]:
    was_training = model.training
    try:
        with torch.no_grad():
            yield model.eval()
    finally:
        model.train(was_training)
