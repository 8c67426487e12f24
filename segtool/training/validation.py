"""Scoring the model in training on the pictures that it has not seen."""

from collections.abc import Iterable
from statistics import fmean

import torch

from segtool.images.metrics import psnr
from segtool.model.network import Network
from segtool.training.batches import Batch
from segtool.training.loss import squared_error


@torch.no_grad()
def settle_batch_norm(model: Network, batches: Iterable[Batch]) -> None:
    """Measure BatchNorm's statistics afresh. Running averages lag far behind in a short run."""
    norms = [block.norm for block in model.blocks() if block.norm is not None]
    if not norms:
        return
    momentum = norms[0].momentum
    for norm in norms:
        norm.reset_running_stats()
        norm.momentum = None
    for batch in batches:
        squared_error(model, batch.to(model.device))
    for norm in norms:
        norm.momentum = momentum


@torch.no_grad()
def validate(model: Network, batches: list[Batch]) -> float:
    """Mean PSNR. For self-denoise it is against noisy neighbours: low, but it ranks models."""
    model.eval()
    sums = [squared_error(model, batch.to(model.device)) for batch in batches]
    model.train()
    return fmean(psnr(float(total / count.clamp(min=1))) for total, count in sums)
