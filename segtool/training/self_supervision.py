"""Learning to denoise from noisy pictures alone, whose noise is independent between pixels.

Neighbour steps need nothing but that independence, though they show the model half-size pictures.
Recorruption steps work at full size, from an estimate of the noise's strength. Taking turns scores
better than either, and the first kind keeps the second from exploiting a poor estimate.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.images.picture import to_tensor
from segtool.training.dataset import Example

Model = Callable[[Tensor], Tensor]

NEIGHBOURS_EVERY = 3
_ADDED = 0.3  # The share of the noise's strength that recorruption adds.
_REGION = 11  # The side of the square over which that strength is measured.
_BLOCK, _LEVELS, _FEWEST_BLOCKS = 16, 8, 8


def neighbours(x: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Two half-size pictures, whose pixels are side by side in each 2x2 window of `x`.

    A choice's low two bits name the first pixel, and the third says which way the second lies.
    """
    batch, _, rows, columns = choices.shape
    corners = torch.arange(batch * x.shape[2] * x.shape[3], device=x.device)
    corners = corners.view(batch, 1, *x.shape[2:])[..., : 2 * rows : 2, : 2 * columns : 2]
    pixels = x.permute(0, 2, 3, 1).flatten(0, 2)

    def take(position: Tensor) -> Tensor:
        index = corners + (position >> 1) * x.shape[3] + (position & 1)
        return pixels[index[:, 0]].permute(0, 3, 1, 2)

    first = choices & 3
    return take(first), take(first ^ (1 + (choices >> 2)))


def neighbour_errors(
    model: Model, teacher: Model, x: Tensor, choices: Tensor, consistency: float
) -> Tensor:
    """Neighbor2Neighbor (Huang et al., 2021): predict each noisy pixel from the one beside it.

    Neighbours differ in truth too, and chasing that would blur. The consistency term allows them
    the gap that the model itself finds between them at full size.
    """
    source, target = neighbours(x, choices)
    if not consistency:
        return (model(source) - target).square()
    with torch.no_grad():
        gap = torch.sub(*neighbours(teacher(x), choices))
    miss = model(source) - target
    return (miss.square() + consistency * (miss - gap).square()) / (1 + consistency)


def recorruption_errors(model: Model, x: Tensor, shuffle: Tensor) -> Tensor:
    """Recorrupted-to-Recorrupted (Pang et al., 2021), on `x` less a border of one pixel.

    With fresh noise z as strong as x's own, x + a z and x - z / a have uncorrelated noise, so one
    can be the other's target. Here z is the picture's own fine grain, shuffled and brought to the
    local strength. Using both z and -z cancels most of the randomness that it adds.
    """
    grain = _grain(x)
    strength = grain.square()
    for window in (_REGION, 1), (1, _REGION):
        padding = window[0] // 2, window[1] // 2
        strength = ops.avg_pool2d(strength, window, 1, padding, count_include_pad=False)
    strength = strength.sqrt() + 1e-8
    order = shuffle.flatten(2).expand(-1, x.shape[1], -1)
    z = (grain / strength).flatten(2).gather(2, order).view(grain.shape) * strength
    x = x[..., 1:-1, 1:-1]
    plus, minus = model(torch.cat([x + _ADDED * z, x - _ADDED * z])).chunk(2)
    # Both squared errors, less the large term that the model cannot change.
    return ((plus - x).square() + (minus - x).square()) / 2 + z * (plus - minus) / _ADDED


def as_clipped(model: Model, sigmas: list[float]) -> Model:
    """The mean that a file would show for the model's output, once noise of these strengths at
    black and at white is clipped. Learning through this keeps blacks black and whites white."""

    def cut_off(room: Tensor, sigma: float) -> Tensor | float:
        if not sigma:
            return 0.0
        t = room.float() * (255 / sigma)
        density = (-0.5 * t * t).exp() / math.sqrt(2 * math.pi)
        return sigma / 255 * (density - t * torch.special.ndtr(-t))

    def clipped(x: Tensor) -> Tensor:
        y = model(x)
        return y + cut_off(y, sigmas[0]) - cut_off(1 - y, sigmas[1])

    return clipped


def noise_at_the_ends(examples: list[Example]) -> list[float]:
    """Sigma at black and at white, on the 0..255 scale, from a line through the unclipped levels.

    Pure photon noise vanishes at black, so its true zeros are not mistaken for clipping.
    """
    blocks = []
    for example in examples:
        if min(example.picture.size) >= _BLOCK + 2:
            x = to_tensor(example.picture.pixels, example.white)
            inner = x[..., 1:-1, 1:-1]
            maps = torch.cat([inner, _grain(x).square(), ((inner <= 0) | (inner >= 1)).float()])
            blocks.append(ops.avg_pool2d(maps, _BLOCK).flatten(1))
    level, variance, clipped = torch.cat([torch.empty(3, 0), *blocks], 1).numpy()
    usable = (clipped < 0.02) & (variance > 0)
    if usable.sum() < _LEVELS * _FEWEST_BLOCKS:
        return [0.0, 0.0]
    groups = np.array_split(np.flatnonzero(usable)[level[usable].argsort()], _LEVELS)
    levels, variances = ([np.median(values[g]) for g in groups] for values in (level, variance))
    # Noise does not fall with brightness, nor rise faster than photon noise does.
    slope = np.polyfit(levels, variances, 1)[0] if levels[-1] - levels[0] > 1e-3 else np.inf
    slope = np.clip(slope, 0, np.mean(variances) / np.mean(levels))
    black = max(np.mean(variances) - slope * np.mean(levels), 0)
    return [round(min(255 * float(np.sqrt(v)), 255), 1) for v in (black, black + slope)]


def _grain(x: Tensor) -> Tensor:
    """Second differences both ways. They keep white noise's variance, and little of a picture."""
    rows = x[..., 2:, :] - 2 * x[..., 1:-1, :] + x[..., :-2, :]
    return (rows[..., 2:] - 2 * rows[..., 1:-1] + rows[..., :-2]) / 6
