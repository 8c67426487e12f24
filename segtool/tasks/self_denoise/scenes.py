"""Stand-ins for clean pictures, each with noise like that of its original."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from segtool.config.tables import Config
from segtool.images.noise.making import clipped_gaussian
from segtool.images.noise.measuring import Noise
from segtool.images.picture import as_tensor, as_values, resized
from segtool.images.values.tensors import adapted
from segtool.tasks.parts import Model

FIELD, _SCENES = 96, 100
# Independent noise averages away sooner. Each stage shrinks less, until between 1 and the last.
FIRST_SHRINK, _RELAXING, _LAST_SHRINK = {True: 2.5, False: 4.0}, 0.65, 1.5
_JITTER = 0.15  # Of the noise's strength, which is not measured exactly.
_MARGIN = 0.1  # On correlated noise, so that the real kind lies well within what was learnt.


@dataclass(eq=False)
class Field:
    """Noise of unit strength, which wraps around."""

    values: np.ndarray
    size = FIELD, FIELD


@dataclass(eq=False)
class Scene:
    """A noisy copy is `centre + spread * field`, clipped to the `ends`."""

    layers: dict[str, np.ndarray]
    """Each (H, W, channels): the clean values, the centre, the spread and any weight."""
    field: Field
    ends: tuple[float, float]
    sigma: float
    spread: float
    """Its mean."""

    @property
    def size(self) -> tuple[int, int]:
        return self.layers["clean"].shape[0], self.layers["clean"].shape[1]


def make_scenes(
    config: Config,
    examples: list[Any],
    teacher: Model,
    stage: int,
    pixels: int,
    rng: np.random.Generator,
) -> Iterator[Scene]:
    side = max(2 * config.train.crop, math.isqrt(pixels // _SCENES))
    for chosen in cycle(rng.permutation(len(examples))):
        piece = examples[chosen].random_crop(side, rng)
        number = int(rng.integers(len(piece.noises)))
        (x, shown), noise = piece.values(number), piece.noises[number]
        shrink = FIRST_SHRINK[noise.independent]
        if stage:
            least = max(1, shrink * _RELAXING**stage)
            shrink = least * max(_LAST_SHRINK / least, 1) ** rng.random()
            # Correlated noise that stays in a stand-in passes for detail, and is then spared.
            for _ in range(1 if noise.independent else 2):
                y = teacher(adapted(as_tensor(x), config.model.channels))
                x = as_values(adapted(y, x.shape[2]))
        yield scene_of(config, x, shown, noise, shrink, rng)
        if (pixels := pixels - max(x.shape[0] * x.shape[1], FIELD**2)) <= 0:
            return


def scene_of(
    config: Config,
    x: np.ndarray,
    shown: np.ndarray | None,
    noise: Noise,
    shrink: float,
    rng: np.random.Generator,
) -> Scene:
    size = [max(round(length / shrink), min(length, config.train.crop)) for length in x.shape[:2]]
    clean, measured = resized(x, size, "bicubic"), config.noise.measured
    ends = (0 if noise.clipped[0] else -np.inf), (1 if noise.clipped[1] else np.inf)
    strength = np.exp(rng.normal(0 if noise.independent else _MARGIN, _JITTER))
    if measured and measured.additive:
        # Such noise goes on below black and is cut off there, so the model can undo that.
        centre = clean = (0.5 + (clean - 0.5) * rng.uniform(1, 1.1)).clip(*ends)
        spread = np.broadcast_to(strength * np.median(noise.sigmas, 1), clean.shape)
    else:
        clean = clean.clip(*ends)
        centre, spread = clipped_gaussian(clean, strength * noise.strength(clean), ends)
    named = {"clean": clean, "centre": centre, "spread": spread}
    layers: dict[str, np.ndarray] = {
        name: np.asarray(layer, np.float32) for name, layer in named.items()
    }
    if shown is not None:
        layers["weight"] = resized(shown.astype(np.float32), size, "bilinear") > 0.99
    return Scene(layers, Field(noise.field(FIELD, rng)), ends, noise.sigma, float(spread.mean()))
