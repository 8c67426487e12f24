"""Bilinear enlarging, as a matrix for each axis."""

import torch
from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.reference.finish import scale_and_finish


def bilinear(small: Tensor, by: int, finish: Finish) -> None:
    down, across = _shares(small, finish.out, by)
    with torch.autocast(small.device.type, enabled=False):
        scale_and_finish(down @ small.float() @ across.T, finish)


def bilinear_backward(big: Tensor, by: int, small: Tensor) -> None:
    down, across = _shares(small, big, by)
    small.copy_(down.T @ big.float() @ across)


def _shares(small: Tensor, big: Tensor, by: int) -> list[Tensor]:
    matrices = []
    for few, many in zip(small.shape[2:], big.shape[2:], strict=True):
        places = ((torch.arange(many) + 0.5) / by - 0.5).clamp(0, few - 1)
        matrices.append((1 - (places[:, None] - torch.arange(few)).abs()).relu().to(small.device))
    return matrices
