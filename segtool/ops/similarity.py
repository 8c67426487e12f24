"""Structural similarity, which as separate library calls takes half as long as a network."""

from torch import Tensor

from segtool.ops import reference
from segtool.ops.geometry import as_channels_last, new_image
from segtool.ops.registry import backend_of, fuses


def similarity(x: Tensor, y: Tensor, window: tuple[int, int]) -> Tensor:
    """SSIM of each whole window of each channel, for values from 0 to 1. It has no gradient."""
    height, width = x.shape[2] - window[0] + 1, x.shape[3] - window[1] + 1
    if x.shape != y.shape or min(height, width, *window) < 1:
        raise ValueError(
            f"similarity: {x.shape} and {y.shape} do not both hold windows of {window}"
        )
    # Measuring from a typical level keeps a large mean from cancelling the variance.
    level = float((x[..., ::8, ::8] + y[..., ::8, ::8]).clamp_(0, 2).mean())
    out, launch = (
        new_image(x, x.shape[1], height, width, 1),
        backend_of(x) if fuses("similarity", x, y) else reference,
    )
    launch.similarity(as_channels_last(x), as_channels_last(y), window, level, out)
    return out
