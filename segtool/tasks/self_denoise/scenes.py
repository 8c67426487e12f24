"""Stand-ins for clean pictures, each with noise like that of its original."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, zip_longest
from typing import Any

import numpy as np

from segtool.config.tables import Config
from segtool.images.noise.making import clipped_gaussian
from segtool.images.noise.measuring import Noise
from segtool.images.picture import JPEG_BLOCK, as_tensor, as_values, resized
from segtool.images.values.tensors import adapted
from segtool.tasks.parts import Model, Teachers
from segtool.tasks.self_denoise.fitting import Denoise, values_of
from segtool.tasks.self_denoise.trust import Trust

FIELD, _SCENES = 96, 100
# Independent noise averages away sooner. Each stage shrinks less, until between 1 and the last.
FIRST_SHRINK, _RELAXING, _LAST_SHRINK = {True: 2.5, False: 4.0}, 0.75, 1.5
_PIXELS_PER_MEASURED, _FEWEST_MEASURED = 20_000, 24
_JITTER = 0.15  # Of the noise's strength, which is not measured exactly.
_MARGIN = 0.2  # On correlated noise, so that the real kind lies well within what was learnt.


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
    is_real: bool = False
    """Its centre is the picture itself, to which nothing is added."""

    @property
    def size(self) -> tuple[int, int]:
        return self.layers["clean"].shape[0], self.layers["clean"].shape[1]


def make_scenes(
    config: Config,
    planes: list[list[Any]],
    trust: Trust,
    teachers: Teachers,
    stage: int,
    pixels: int,
    rng: np.random.Generator,
) -> Iterator[Scene]:
    """Each of the `planes` is the pieces that the cache holds of one."""
    side = max(2 * config.train.crop, math.isqrt(pixels // _SCENES))
    ready_made = trust.ready_made
    own = partial(denoised, teachers.own, config.model.channels) if stage else ready_made
    # Measuring a picture takes as long as several steps, so a short run makes do with a sample.
    count = min(len(planes), max(pixels // _PIXELS_PER_MEASURED, _FEWEST_MEASURED))
    for pieces in _file_by_file(planes, count, rng):
        piece = pieces[rng.integers(len(pieces))].random_crop(side, rng)
        number = int(rng.integers(len(piece.conversion.passes)))
        (x, shown), noise = values_of(piece, number), piece.measured.noise(number)
        if trust.simulates(piece.measured, number):
            least = max(1, FIRST_SHRINK[noise.independent] * _RELAXING ** (stage + 1))
            shrink = least * max(_LAST_SHRINK / least, 1) ** rng.random()
            # Correlated noise that stays in a stand-in passes for detail, and is then spared.
            clean = own(x) if noise.independent else own(own(x))
            yield scene_of(config, clean, shown, noise, shrink, rng)
        else:
            yield _real_scene(x, shown, ready_made)
        if (pixels := pixels - max(x.shape[0] * x.shape[1], FIELD**2)) <= 0:
            return


def _file_by_file(planes: list[Any], count: int, rng: np.random.Generator) -> Iterator[Any]:
    """That many planes, over and over. Each file gets an equal share, or a stack would crowd out
    the pictures beside it."""

    def by_file(planes: Iterable[Any]) -> Iterable[list[Any]]:
        files = defaultdict(list)
        for pieces in planes:
            files[pieces[0].measured.path].append(pieces)
        return files.values()

    spread = [*filter(None, chain(*zip_longest(*by_file(planes))))]
    return map(next, cycle(map(cycle, by_file(spread[i] for i in rng.permutation(count)))))


def denoised(model: Model, channels: int, x: np.ndarray) -> np.ndarray:
    """Of (H, W, any channels), by a model that takes that many."""
    if x.shape[2] not in (1, channels):
        return np.dstack([denoised(model, channels, one) for one in np.dsplit(x, x.shape[2])])
    return as_values(adapted(model(adapted(as_tensor(x), channels)), x.shape[2]))


def _real_scene(x: np.ndarray, shown: np.ndarray | None, denoise: Denoise) -> Scene:
    """Its target is the mean of the results for four turns, whose errors differ."""
    area = tuple(slice(length - length % JPEG_BLOCK or length) for length in x.shape[:2])
    x, turns = x[area], range(4)
    clean = np.mean([np.rot90(denoise(np.rot90(x, turn).copy()), -turn) for turn in turns], 0)
    layers = {"clean": clean, "centre": x, "spread": np.zeros_like(x)}
    layers |= {} if shown is None else {"weight": shown[area]}
    field, sigma = Field(np.zeros((FIELD, FIELD, x.shape[2]), np.float32)), float((x - clean).std())
    return Scene(layers, field, (-np.inf, np.inf), sigma, sigma, is_real=True)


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
