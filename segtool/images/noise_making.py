"""Noise that a file's black and white cut off, without moving its mean."""

import math
from functools import cache

import numpy as np
import torch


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
