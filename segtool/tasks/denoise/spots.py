"""Stars or beads to add to a crop now and then. Few pictures hold enough of them to teach that a
speck well above the noise is light to be kept."""

import numpy as np
import torch
from torch import Tensor

from segtool.data.chances import Chances
from segtool.data.crop_buffer import CropBuffer
from segtool.tasks.parts import Numbers

_SPOTTED, _MOST_SPOTS = 0.2, 10
_HALO_WIDTH, _HALO_PEAK = 2.5, 0.04


def choose_spots(
    buffer: CropBuffer,
    crops: Numbers,
    channels: int,
    sigmas: np.ndarray,
    grey: np.ndarray,
    chances: Chances,
) -> Numbers:
    """What `add_spots` takes, for crops with those sigmas, of which the `grey` are one channel."""
    counts = (chances.random() < _SPOTTED) * (1 + chances.below(_MOST_SPOTS))
    numbers = chances.random(_MOST_SPOTS, 5 + channels)
    if not (counts.any() or buffer.holds):  # A GPU's graph must do the same each time.
        return {}
    centres, radii, peaks, halos, colours = np.split(numbers, [2, 3, 4, 5], 2)
    centres = centres * [crops["rows"].shape[1], crops["columns"].shape[1]]
    colours = 0.5 + colours / 2
    radii, peaks = 0.45 * (2.5 / 0.45) ** radii, 4 * 10**peaks * sigmas[:, None, None]
    colours[grey] = colours[grey, :, :1]
    colours *= peaks * (np.arange(_MOST_SPOTS) < counts[:, None])[..., None]
    # Optics put some of the light in a halo, which lies below the noise.
    parts = (radii, colours), (_HALO_WIDTH * radii, _HALO_PEAK * halos**3 * colours)
    return {"spots": np.hstack([np.dstack([centres, *part]) for part in parts]).astype(np.float32)}


def add_spots(chosen: dict[str, Tensor], most: Tensor, *batches: Tensor) -> None:
    """In place, from each crop's rows of y, x, radius and colour."""
    if (terms := chosen.get("spots")) is None:
        return
    height, width = batches[0].shape[2:]
    places = torch.arange(max(height, width), device=terms.device)
    profiles = ((places - terms[..., :2, None]) / terms[..., 2:3, None]).square_().mul_(-0.5)
    profiles.clamp_(min=-30).exp_()  # Further out are denormal numbers, which a CPU crawls over.
    lines = (profiles[:, :, 1, :width, None] * terms[:, :, None, 3:]).flatten(2)
    light = (profiles[:, :, 0, :height].mT @ lines).unflatten(2, (width, -1)).permute(0, 3, 1, 2)
    for batch in batches:
        batch.add_(light).clamp_(max=most)
