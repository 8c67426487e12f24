"""Noisy copies of the scenes."""

import math
from collections import defaultdict
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from segtool.config.tables import Config
from segtool.data.cache import Cache
from segtool.data.chances import Chances
from segtool.data.crop_buffer import Area, CropBuffer, Layer, Layers, holds_pictures, room_for
from segtool.devices import CPU
from segtool.images.picture import as_tensor
from segtool.images.values.tensors import adapted, sent_picture
from segtool.tasks.denoise.spots import add_spots, choose_spots
from segtool.tasks.parts import Numbers, Sampler, Teachers, per_crop
from segtool.tasks.pictures.sampler import (
    GREY,
    PictureBatch,
    Sizes,
    all_of,
    as_tensors,
    passes_of,
    random_crops,
    side_at,
)
from segtool.tasks.self_denoise.fitting import NoisyExample, of_bytes, values_of
from segtool.tasks.self_denoise.scenes import (
    FIELD,
    FIRST_SHRINK,
    Field,
    Scene,
    denoised,
    make_scenes,
    scene_of,
)
from segtool.tasks.self_denoise.trust import Trust

_LIGHTER, _LIGHTEST = 0.1, 0.02  # The share of crops with less noise, and how little.
_FAINT = 4 / 255  # With less noise, such crops would teach it to do nothing at all.
_FLOOR = 0.01  # Of its variance: an error too small to chase.
_MOST_PIXELS = 1 << 23

Buffers = tuple[CropBuffer, CropBuffer]
"""Of the scenes, and of their fields of noise."""


class SceneSampler(Sampler):
    stages = 12

    def __init__(self, config: Config, cache: Cache, device: torch.device) -> None:
        super().__init__(config, cache, device)
        channels, crop, holds = config.model.channels, config.train.crop, holds_pictures(device)
        self._layers = dict.fromkeys(["clean", "centre"], Layer(channels, GREY))
        self._layers |= {"spread": Layer(channels), "weight": Layer(channels, 0, torch.bool)}
        room = min(room_for(self._layers, device), _MOST_PIXELS) * holds
        pixels = max(room, max(config.train.batch, 4) * max(crop, FIELD) ** 2)
        self._buffers = self._new_buffers(pixels, device, holds)

    def study(self, teachers: Teachers, stage: int, pixels: int, rng: np.random.Generator) -> None:
        planes = defaultdict(list)
        for piece in self.cache.examples:
            planes[cast(NoisyExample, piece).measured].append(piece)
        self._trust = Trust([*planes], partial(denoised, teachers.ready_made, 3))
        given = [*planes.values()], self._trust, teachers, stage, pixels, rng
        self._scenes = [*make_scenes(self.config, *given)]
        scenes, fields = self._buffers
        if scenes.holds:
            scenes.drop(len(scenes.pictures))
            fields.drop(len(fields.pictures))
            for scene in self._scenes:
                scenes.add(scene)
                fields.add(scene.field)
            # As many as fit. They come in a random order.
            del self._scenes[: -min(len(scenes.pictures), len(fields.pictures))]

    def remarks(self) -> list[str]:
        real = 1 - self._trust.simulated
        which = "all the pictures" if real == 1 else f"{real:.0%} of the pictures"
        said = f"for {which}, adapting keeps to the built-in model, which leaves little noise"
        return [said] * (real > 0)

    def choose(self, step: int, chances: Chances) -> Numbers:
        # It must learn to leave a picture with less noise alone.
        kept = np.where(chances.random() < _LIGHTER, _LIGHTEST ** chances.random(), 1)
        sizes = side_at(step, self.config), self.cache.largest, 8
        return self._placed(self._buffers, chances.among(self._scenes), sizes, kept, chances)

    def cut(self, chosen: dict[str, Tensor], chances: Chances) -> PictureBatch:
        return self._gathered(self._buffers, chosen)

    def whole(self, example: NoisyExample, chances: Chances) -> tuple[PictureBatch, PictureBatch]:
        """The real picture, and a simulated pair."""
        (number,), (rng,) = passes_of([example], chances), chances.each()
        (x, shown), noise = values_of(example, number), example.measured.noise(number)
        scene = scene_of(self.config, x, shown, noise, FIRST_SHRINK[True], rng)
        buffers = self._new_buffers(max(math.prod(scene.size), FIELD**2), CPU, False)
        chosen = self._placed(buffers, [scene], all_of(scene.size), np.ones(1), chances)
        real = adapted(as_tensor(x), self.config.model.channels)
        weight = None if shown is None else sent_picture(shown).expand_as(real).float()
        return PictureBatch(real, real, weight), self._gathered(buffers, as_tensors(chosen))

    def _new_buffers(self, pixels: int, device: torch.device, holds: bool) -> Buffers:
        scenes, field = self._layers, {"field": self._layers["spread"]}
        given = pixels, device, holds
        return CropBuffer(scenes, _read_scene, *given), CropBuffer(field, _read_field, *given)

    def _placed(
        self,
        buffers: Buffers,
        scenes: list[Scene],
        sizes: Sizes,
        kept: np.ndarray,
        chances: Chances,
    ) -> Numbers:
        """The field is never turned, as banding and a sensor's pattern have a direction."""
        zeros, real = np.zeros(len(scenes), int), np.array([scene.is_real for scene in scenes])
        kept = np.where(real | [scene.sigma < _FAINT for scene in scenes], 1, kept)
        chosen = random_crops(buffers[0], scenes, zeros, sizes, chances, real)
        places = (chances.below([[FIELD] * 2])[..., None] + np.arange(sizes[0])) % FIELD
        facts = [(*s.ends, s.sigma, s.spread, s.field.values.shape[2]) for s in scenes]
        low, high, sigma, spread, channels = np.array(facts).T
        return chosen | {
            "field": buffers[1].lines([s.field for s in scenes], zeros, places, zeros),
            **choose_spots(
                buffers[0], chosen, self.config.model.channels, spread, channels == 1, chances
            ),
            "terms": per_crop(2 * chances.below(2) - 1, low, high, kept, _FLOOR * sigma**2),
        }

    def _gathered(self, buffers: Buffers, chosen: dict[str, Tensor]) -> PictureBatch:
        sign, low, high, kept, floor = chosen["terms"]
        names = [name for name in self._layers if name not in buffers[0].unused]
        clean, centre, spread, *rest = buffers[0].gather(chosen["rows"], chosen["columns"], *names)
        (height, width), lines = clean.shape[2:], chosen["field"]
        (field,) = buffers[1].gather(lines[:, 0, :height], lines[:, 1, :width], "field")
        noisy = clean.lerp(centre.addcmul_(spread, field.mul_(sign)).clamp_(low, high), kept)
        add_spots(chosen, high, noisy, clean)
        noisy = noisy.mul_(255).round_().div_(255) if of_bytes(self.config) else noisy
        return PictureBatch(noisy, clean, rest[0].float() if rest else None, floor.flatten())


def _read_scene(scene: Scene, _: int, area: Area) -> Layers:
    return {name: layer[area] for name, layer in scene.layers.items()}


def _read_field(field: Field, _: int, area: Area) -> Layers:
    return {"field": field.values[area]}
