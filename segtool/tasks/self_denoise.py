"""Learning to denoise from noisy pictures alone, whose noise is independent between pixels.

Both methods draw a half-size input from one pixel of each 2x2 window, and its target from pixels
that were not drawn. Noise cannot be predicted from other pixels, so the model learns the picture.
"""

import math

import numpy as np
import torch
from torch import Tensor

from segtool import ops
from segtool.config.sections import Config
from segtool.data.batches import Batch, Sample
from segtool.data.dataset import Dataset
from segtool.data.example import Example
from segtool.tasks.picture_task import PictureTask, weighted_sum
from segtool.tasks.protocol import Loss, Model

_BLOCK, _LEVELS, _FEWEST_BLOCKS = 16, 8, 8


class SelfDenoise(PictureTask):
    metric = PictureTask.metric._replace(against=" against noisy neighbours")
    stride = 2

    def fitted(self, dataset: Dataset) -> Config:
        config = super().fitted(dataset)
        if not config.gives("model", "clamp_input"):  # It will never see what bytes cannot hold.
            config = config.changed("model", clamp_input=config.input.ranges == {"uint8": [0, 255]})
        if config.noise.clipped is None:
            examples = dataset.middles(SelfDenoise(config).example)
            planes = [e.conversion.enter(e.input, e.conversion.passes[0].source) for e in examples]
            config = config.changed("noise", clipped=noise_at_the_ends(planes))
        return config

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        sample = super().sample(example, rng)
        if self.config.train.neighbours == "random":
            return sample._replace(extra=rng.integers(8, size=(*example.size, 1)))
        return sample

    def loss(self, model: Model, own: Model, batch: Batch, progress: float) -> Loss:
        weight, sigmas = batch.weight, self.config.noise.clipped or [0, 0]
        pupil = as_clipped(model, sigmas)
        if batch.extra is None:
            source, target = surrounded(batch.input)
            weight = None if weight is None else -ops.max_pool2d(-weight, 3, 2)[0]
            return weighted_sum((pupil(source) - target).square(), weight)
        choices, consistency = (
            batch.extra[..., :-1:2, :-1:2],
            self.config.train.consistency * progress,
        )
        errors = neighbour_errors(pupil, as_clipped(own, sigmas), batch.input, choices, consistency)
        return weighted_sum(
            errors, None if weight is None else torch.mul(*neighbours(weight, choices))
        )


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


def surrounded(x: Tensor) -> tuple[Tensor, Tensor]:
    """Every other pixel each way, and what its eight neighbours say that it should be.

    That is half the four beside it less a quarter of the four at its corners, in which the pixel's
    own share of the grain cancels. Unlike one neighbour's value, it is exact for any ramp and for
    any horizontal or vertical edge, so there is no blur for a consistency term to undo.
    """
    centres = x[..., 1:-1:2, 1:-1:2]
    return centres, centres - 1.5 * _grain(x, 2)


def as_clipped(model: Model, sigmas: list[float]) -> Model:
    """The mean that a file would show for the model's output, once noise of these strengths at
    black and at white is clipped. Learning through this keeps blacks black and whites white."""

    def cut_off(room: Tensor, sigma: float) -> Tensor | float:
        if not sigma:
            return 0.0
        t = room.float().clamp(min=0) * (255 / sigma)
        density = (-0.5 * t * t).exp() / math.sqrt(2 * math.pi)
        # No true value lies past the end, and there the curve would flatten and leave an output
        # that strayed with no gradient to bring it back. So it goes on along its tangent.
        return sigma / 255 * (density - t * torch.special.ndtr(-t)) + (-room).relu() / 2

    def clipped(x: Tensor) -> Tensor:
        y = model(x)
        return y + cut_off(y, sigmas[0]) - cut_off(1 - y, sigmas[1])

    return clipped


def noise_at_the_ends(planes: list[np.ndarray]) -> list[float]:
    """Sigma at black and at white, on the 0..255 scale, from a line through the unclipped levels.

    Pure photon noise vanishes at black, so its true zeros are not mistaken for clipping. An end
    where values do not pile up, or which they pass, clips nothing and gets zero.
    """
    blocks, piled = [], np.zeros(2)
    for plane in planes:
        piled += (plane == 0).sum() - (plane < 0).sum(), (plane == 1).sum() - (plane > 1).sum()
        if min(plane.shape[:2]) >= _BLOCK + 2:
            x = torch.from_numpy(plane).permute(2, 0, 1)[None]
            inner = x[..., 1:-1, 1:-1]
            maps = torch.cat([inner, _grain(x).square(), ((inner == 0) | (inner == 1)).float()])
            blocks.append(ops.avg_pool2d(maps, _BLOCK).flatten(1))
    level, variance, clipped = torch.cat([torch.empty(3, 0), *blocks], 1).numpy()
    usable = (clipped < 0.02) & (variance > 0)
    if usable.sum() < _LEVELS * _FEWEST_BLOCKS:
        return [0.0, 0.0]
    groups = np.array_split(np.flatnonzero(usable)[level[usable].argsort()], _LEVELS)
    levels, variances = ([np.median(values[g]) for g in groups] for values in (level, variance))
    # Noise does not fall with brightness, nor rise faster than photon noise does.
    slope = np.polyfit(levels, variances, 1)[0] if levels[-1] - levels[0] > 1e-3 else np.inf
    slope = np.clip(slope, 0, np.mean(variances) / max(np.mean(levels), 1e-3))
    black = max(np.mean(variances) - slope * np.mean(levels), 0)
    ends = np.sqrt([black, black + slope]) * (piled > 0)
    return [round(min(255 * float(sigma), 255), 1) for sigma in ends]


def _grain(x: Tensor, step: int = 1) -> Tensor:
    """Second differences both ways. They keep white noise's variance, and little of a picture."""
    rows = x[..., :-2:step, :] - 2 * x[..., 1:-1:step, :] + x[..., 2::step, :]
    return (rows[..., :-2:step] - 2 * rows[..., 1:-1:step] + rows[..., 2::step]) / 6
