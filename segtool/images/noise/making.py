"""Making noise like a sample of it: fields of unit strength, and their clipping."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_SIDE = 320


def filtered_field(blocks: Tensor, side: int, rng: np.random.Generator) -> Tensor:
    """White noise convolved with a sample of a field has that field's spectrum."""
    blocks = _tapered(blocks)
    white = torch.from_numpy(rng.standard_normal((len(blocks), 1, side, side), np.float32))
    spectrum = (torch.fft.rfft2(white) * torch.fft.rfft2(blocks, (side, side))).sum(0)
    return torch.fft.irfft2(spectrum, (side, side))


def separate_fields(blocks: Tensor) -> Tensor:
    """For each channel, a field with that same spectrum. They ignore how the channels go together,
    and so take one transform each, where `filtered_field` takes one for every block."""
    padded = [2 * blocks.shape[-1]] * 2
    spectra = torch.view_as_real(torch.fft.rfft2(_tapered(blocks), padded))
    covariance = torch.fft.fftshift(torch.fft.irfft2(spectra.square().sum(0).sum(-1)), (1, 2))
    gains = torch.fft.rfft2(covariance, (_SIDE, _SIDE)).abs().sqrt()
    return torch.fft.irfft2(_white_spectrum() * gains)


@cache
def _white_spectrum() -> Tensor:
    white = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    return torch.fft.rfft2(torch.from_numpy(white))


def _tapered(blocks: Tensor) -> Tensor:
    """To a total power of one. Hard edges would add fine grain that the noise does not have."""
    taper = torch.linspace(0, math.pi, blocks.shape[-1] + 2)[1:-1].sin()
    window = taper[:, None] * taper
    return blocks * (window / (len(blocks) * window.square().sum()).sqrt())


def banded_field(
    grain: Tensor, rows: float, columns: float, side: int, rng: np.random.Generator
) -> np.ndarray:
    """White noise whose channels go together as those of `grain` do. `rows` and `columns` are the
    shares of its variance that lie in stripes."""
    grain = F.normalize(grain.transpose(0, 1).flatten(1).double())
    values, vectors = torch.linalg.eigh(grain @ grain.T)
    mixing = (vectors * values.clamp(min=0).sqrt()).T.float().numpy()
    parts = (max(1 - rows - columns, 0), side, side), (rows, side, 1), (columns, 1, side)
    fields = [
        share**0.5 * rng.standard_normal((*size, len(mixing)), np.float32) for share, *size in parts
    ]
    return (fields[0] + fields[1] + fields[2]) @ mixing


def clipped_gaussian(
    mean: np.ndarray, sigma: np.ndarray, ends: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and spread of a Gaussian that has this mean and sigma once clipped to the `ends`.

    Near black that is mostly zeros and a few spikes, as single photons are.
    """
    below, above = mean - ends[0], ends[1] - mean
    ratios, lifts, narrowings = _table()
    ratio = np.minimum(below, above) / (sigma + 1e-12)
    if ratio.min() >= ratios[-1]:
        return mean, sigma
    # Closer to the end than the table goes, noise fades away.
    spread = sigma * np.minimum(ratio / ratios[0], 1) / np.interp(ratio, ratios, narrowings)
    return mean - np.where(below < above, 1, -1) * spread * np.interp(ratio, ratios, lifts), spread


@cache
def _table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a unit Gaussian cut off below zero: mean over sigma, how far the mean rose, and sigma."""
    centre = torch.linspace(-1.8, 4, 59, dtype=torch.float64)
    kept, density = torch.special.ndtr(centre), (-(centre**2) / 2).exp() / math.sqrt(2 * math.pi)
    mean = centre * kept + density
    sigma = ((centre**2 + 1) * kept + centre * density - mean**2).sqrt()
    return (mean / sigma).numpy(), (mean - centre).numpy(), sigma.numpy()
