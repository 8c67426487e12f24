"""Filters and colour mixtures that differ from crop to crop. All take (N, C, H, W)."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F


def gaussian(like: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """The spectrum of a blur with those sigmas, for `filtered`."""
    height, width = like.shape[2:]
    rows = torch.fft.fftfreq(height, device=like.device)[:, None] * down
    columns = torch.fft.rfftfreq(width, device=like.device) * across
    # Further out are denormal numbers, which a CPU crawls over.
    first, second = ((-2 * math.pi**2 * f.square()).clamp_(min=-15).exp_() for f in (rows, columns))
    return first * second


def filtered(x: Tensor, spectrum: Tensor) -> Tensor:
    """It wraps around."""
    return torch.fft.irfft2(torch.fft.rfft2(x) * spectrum, x.shape[2:])


def mixed(x: Tensor, matrices: Tensor) -> Tensor:
    """Each output channel is a row of the crop's matrix times the input's."""
    return (matrices @ x.flatten(2)).view(len(x), -1, *x.shape[2:])


@cache
def cosines(length: int, device: torch.device) -> Tensor:
    """An orthonormal basis, smoothest first. Of colours, that is brightness and then chroma."""
    places = torch.arange(length, device=device)
    return F.normalize(((places + 0.5) * places[:, None] * math.pi / length).cos())
