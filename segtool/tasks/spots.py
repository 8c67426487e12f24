"""Stars or beads to add to a crop now and then. Few pictures hold enough of them to teach that a
speck well above the noise is light to be kept."""

import numpy as np
import torch
from torch import Tensor

_SPOTTED, _MOST_SPOTS = 0.15, 6
_HALO_WIDTH, _HALO_PEAK = 2.5, 0.1


def spots(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray | float:
    """The light for one (H, W, channels) crop."""
    if rng.random() >= _SPOTTED:
        return 0.0
    terms = torch.from_numpy(_terms(shape, sigma, rng))[None]
    return light_of(terms, shape[0], shape[1])[0].permute(1, 2, 0).float().numpy()


def choose_spots(
    shape: tuple[int, ...], sigmas: np.ndarray, grey: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What `light_of` takes, for crops with those sigmas, of which the `grey` are one channel."""
    terms = np.zeros((len(sigmas), 2 * _MOST_SPOTS, 3 + shape[2]), np.float32)
    terms[..., 2] = 1
    for crop in np.flatnonzero(rng.random(len(sigmas)) < _SPOTTED):
        own = _terms(shape, sigmas[crop], rng)
        if grey[crop]:
            own[:, 4:] = own[:, 3:4]
        terms[crop, : len(own)] = own
    return terms


def light_of(terms: Tensor, height: int, width: int) -> Tensor:
    """Channels_last, from each crop's rows of y, x, radius and colour."""
    places = torch.arange(max(height, width), device=terms.device)
    profiles = ((places - terms[..., :2, None]) / terms[..., 2:3, None]).square_().mul_(-0.5).exp_()
    lines = (profiles[:, :, 1, :width, None] * terms[:, :, None, 3:]).flatten(2)
    return (profiles[:, :, 0, :height].mT @ lines).unflatten(2, (width, -1)).permute(0, 3, 1, 2)


def _terms(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    count = int(rng.integers(1, _MOST_SPOTS + 1))
    radii, peaks = np.exp(rng.uniform(np.log([0.45, 4]), np.log([2.5, 40]), (count, 2))).T
    colours = rng.uniform(0.5, 1, (count, shape[2])) * (sigma * peaks)[:, None]
    # Optics put some of the light in a halo, which lies below the noise.
    halos = colours * rng.uniform(0, _HALO_PEAK, (count, 1))
    centres = [rng.uniform(0, length, count) for length in shape[:2]]
    cores = np.column_stack([*centres, radii, colours])
    return np.r_[cores, np.column_stack([*centres, radii * _HALO_WIDTH, halos])]
