"""Noisy copies of self-denoise's stand-ins for clean pictures, on the host and on a device."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from segtool.data.batches import Batch
from segtool.data.crop_buffer import CropBuffer, Piece
from segtool.data.stocking import room_for
from segtool.tasks.picture_sampler import Numbers, RandomCrops, per_crop, wrapped
from segtool.tasks.spots import choose_spots, light_of

if TYPE_CHECKING:
    from segtool.data.cache import Cache
    from segtool.tasks.self_denoise import SelfDenoise

FIELD = 96
LIGHTER, LIGHTEST = 0.1, 0.02  # The share of crops with less noise, and how little.
FLOOR = 0.01  # Of its variance: an error too small to chase.
_LAYERS = "clean", "centre", "spread", "weight"
_MOST_PIXELS = 1 << 23


class Scene(NamedTuple):
    """A noisy copy is `centre + spread * field`, clipped to the `ends`."""

    layers: np.ndarray
    """(H, W, 4, channels): the clean values, the centre, the spread and the weight."""
    field: np.ndarray
    ends: tuple[float, float]
    sigma: float


def noisy_copy(scene: Scene, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The field is never turned, as banding and a sensor's pattern have a direction."""
    clean, centre, spread, weight = np.moveaxis(scene.layers, 2, 0)
    rows, columns = ((int(rng.random() * FIELD) + np.arange(n)) % FIELD for n in clean.shape[:2])
    field = scene.field.take(rows, 0).take(columns, 1)
    return (
        clean,
        (centre + spread * (field if rng.random() < 0.5 else -field)).clip(*scene.ends),
        weight,
    )


class SceneSampler:
    def __init__(self, task: "SelfDenoise", cache: "Cache", device: torch.device) -> None:
        self._task, self._cache, self._crops = task, cache, RandomCrops(task, cache)
        pixel = np.zeros((1, 1, task.config.model.channels), np.float32)
        like = Piece(dict.fromkeys(_LAYERS, pixel))
        least = 4 * task.config.train.crop**2
        pixels = max(min(room_for(like, device), _MOST_PIXELS), least, 4 * FIELD**2)
        self._scenes = CropBuffer(like, pixels, {"clean": 0.5, "centre": 0.5}, device)
        self._fields = CropBuffer(Piece({"field": pixel}), pixels, {}, device)

    def restock(self) -> None:
        """With as many of the task's scenes as fit. They come in a random order."""
        self._scenes.clear()
        self._fields.clear()
        channels = self._task.config.model.channels
        for scene in self._task.scenes:
            layers = np.broadcast_to(scene.layers, (*scene.layers.shape[:3], channels))
            facts = *scene.ends, scene.sigma, scene.layers[::4, ::4, 2].mean(), scene.field.shape[2]
            piece = Piece(dict(zip(_LAYERS, np.moveaxis(layers, 2, 0), strict=True)), facts)
            field = Piece({"field": np.broadcast_to(scene.field, (FIELD, FIELD, channels))})
            if not (self._scenes.fits(piece) and self._fields.fits(field)):
                break
            self._scenes.add(piece)
            self._fields.add(field)

    def choose(self, step: int, rng: np.random.Generator) -> Numbers:
        self._cache.advance_rarely(step)
        pieces, chosen = self._crops.choose(self._scenes, step, rng)
        facts, count = self._scenes.held.facts, len(pieces)
        low, high, sigma, spread, channels = np.array([facts[piece] for piece in pieces]).T
        # It must learn to leave a picture with less noise alone.
        kept = np.where(rng.random(count) < LIGHTER, LIGHTEST ** rng.random(count), 1)
        sign = rng.integers(2, size=count) * 2 - 1
        shape = (
            chosen["rows"].shape[1],
            chosen["columns"].shape[1],
            self._task.config.model.channels,
        )
        field = wrapped(self._fields, pieces, chosen, rng)
        return chosen | {
            "field rows": field["rows"],
            "field columns": field["columns"],
            "spots": choose_spots(shape, spread, channels == 1, rng),
            "terms": per_crop(sign, low, high, kept, FLOOR * sigma**2),
        }

    def cut(self, chosen: dict[str, Tensor], generator: torch.Generator) -> Batch:
        sign, low, high, kept, floor = chosen["terms"]
        clean, centre, spread, weight = self._scenes.gather(
            chosen["rows"], chosen["columns"]
        ).values()
        field = self._fields.gather(chosen["field rows"], chosen["field columns"])["field"]
        noisy = clean.lerp(centre.addcmul_(spread, field.mul_(sign)).clamp_(low, high), kept)
        light = light_of(chosen["spots"], clean.shape[2], clean.shape[3])
        noisy, clean = (values.add_(light).clamp_(max=high) for values in (noisy, clean))
        noisy = noisy.mul_(255).round_().div_(255) if self._task.of_bytes else noisy
        return Batch(noisy, clean, weight, floor)
