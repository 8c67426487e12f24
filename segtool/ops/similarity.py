"""Structural similarity, which as separate library calls takes half as long as a network."""

from collections.abc import Iterator

import torch
from torch import Tensor

from segtool.ops.geometry import as_channels_last, new_image
from segtool.ops.records import OPS, SINGLE, Backend, Op, Sample, backend_of, fuses, launchers


def similarity(x: Tensor, y: Tensor, window: tuple[int, int]) -> Tensor:
    """SSIM of each whole window of each channel, for values from 0 to 1. It has no gradient."""
    height, width = x.shape[2] - window[0] + 1, x.shape[3] - window[1] + 1
    if x.shape != y.shape or min(height, width, *window) < 1:
        raise ValueError(
            f"similarity: {x.shape} and {y.shape} do not both hold windows of {window}"
        )
    # Measuring from a typical level keeps a large mean from cancelling the variance.
    level = float((x[..., ::8, ::8] + y[..., ::8, ::8]).clamp_(0, 2).mean())
    out = new_image(x, x.shape[1], height, width, 1)
    launch = backend_of(x) if fuses("similarity", x, y) else launchers("reference")
    launch.similarity(as_channels_last(x), as_channels_last(y), window, level, out)
    return out


def _samples(x: Tensor) -> Iterator[Sample]:
    def stock(x: Tensor) -> Tensor:
        out = torch.empty_like(x[..., 2:, 2:])
        launchers("reference").similarity(x.detach(), other, (3, 3), 1.0, out)
        return out

    other = x.flip(3).sigmoid()
    yield Sample("SSIM", x.sigmoid(), lambda x: similarity(x.detach(), other, (3, 3)), stock)


OPS["similarity"] = Op(("similarity",), _samples, dict.fromkeys(("cpu", "cuda"), Backend(SINGLE)))
