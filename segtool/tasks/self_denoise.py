"""Learning to denoise from noisy pictures alone.

Each picture's noise is measured, and more like it is added to stand-ins for clean pictures. At
first these are the pictures shrunk, which averages most of their noise away. Then they are the
model's own results, shrunk less and less: shrinking gives back the sharpness that denoising took.
"""

import math
from statistics import fmean, median

import numpy as np
import torch

from segtool.config.tables import Config
from segtool.data.batches import Batch, Sample
from segtool.data.cache import Cache
from segtool.data.dataset import Dataset
from segtool.data.example import Example, turned
from segtool.images.formats.read import ImageFile
from segtool.images.noise.making import clipped_gaussian
from segtool.images.noise.measuring import Noise, measure_noise, scattered
from segtool.images.picture import as_tensor, as_values, resized
from segtool.images.values.metrics import psnr
from segtool.tasks.denoiser import Denoiser
from segtool.tasks.protocol import Metric, Model, Sampler
from segtool.tasks.scenes import FIELD, FLOOR, LIGHTER, LIGHTEST, Scene, SceneSampler, noisy_copy
from segtool.tasks.spots import spots

_SCENES = 100
# Independent noise averages away sooner. Each stage shrinks less, until between 1 and the last.
_FIRST_SHRINK, _RELAXING, _LAST_SHRINK = {True: 2.5, False: 4.0}, 0.65, 1.5
_JITTER = 0.15  # Of the noise's strength, which is not measured exactly.
_MARGIN = 0.1  # On correlated noise, so that the real kind lies well within what was learnt.


class SelfDenoise(Denoiser):
    metric = Metric("psnr", "simulated PSNR", "dB", ranks=False)
    studies = True
    scenes: list[Scene]

    def fitted(self, dataset: Dataset) -> Config:
        config = super().fitted(dataset)
        if not config.gives("model", "clamp_input"):  # It will never see what bytes cannot hold.
            config = config.changed("model", clamp_input=SelfDenoise(config).of_bytes)
        example = SelfDenoise(config).example
        found = dataset.required(dataset.sample(lambda *source: example(*source).notes[0]))
        facts = {
            "sigma": round(255 * median(noise.typical for noise in found), 2),
            "correlation": round(median(noise.correlation for noise in found), 2),
            "growth": round(median(noise.growth for noise in found), 2),
            "independent": round(fmean(noise.independent for noise in found), 2),
            "additive": fmean(noise.additive for noise in found) > 0.5,
        }
        return config.changed("noise", measured=facts)

    @property
    def of_bytes(self) -> bool:
        return self.config.input.ranges == {"uint8": [0, 255]}

    def remarks(self) -> list[str]:
        if (noise := self.config.noise.measured) is None:
            return []
        shares = {"independent": noise.independent, "correlated": 1 - noise.independent}
        kinds = " and ".join(f"{kind} in {share:.0%}" for kind, share in shares.items() if share)
        sigmas = " and ".join(
            f"{noise.sigma / 255 * (white - black):.4g} in {dtype} values"
            for dtype, (black, white) in self.config.input.ranges.items()
        )
        return [
            f"typical noise: sigma {sigmas}, {noise.growth:.1f} times "
            f"as strong in the light as in the dark, correlation {noise.correlation:z.2f} between "
            "neighbours",
            f"learning from noise that is made like each picture's own: {kinds} of them",
        ]

    def example(self, file: ImageFile, target: ImageFile | None, plane: int) -> Example:
        example = super().example(file, target, plane)
        part, conversion = example.map(scattered), example.conversion
        notes = [
            measure_noise(
                conversion.enter(part.input, source),
                None if part.shown is None else source.of(part.shown),
            )
            for source, _ in conversion.passes
        ]
        return example._replace(notes=notes)

    def study(
        self,
        teacher: Model,
        examples: list[Example],
        stage: int,
        pixels: int,
        rng: np.random.Generator,
    ) -> None:
        self.scenes, order = [], rng.permutation(len(examples))
        side = max(2 * self.config.train.crop, math.isqrt(pixels // _SCENES))
        while pixels > 0:
            piece = examples[order[len(self.scenes) % len(order)]].random_crop(side, rng)
            x, noise, shown = self._measured(piece, rng)
            shrink = _FIRST_SHRINK[noise.independent]
            if stage:
                least = max(1, shrink * _RELAXING**stage)
                shrink = least * max(_LAST_SHRINK / least, 1) ** rng.random()
                # Correlated noise that stays in a stand-in passes for detail, and is then spared.
                for _ in range(1 if noise.independent else 2):
                    x = as_values(teacher(as_tensor(self.packed(x, None, None).input)))
                    x = x if x.shape[2] == len(noise.levels) else x.mean(2, keepdims=True)
            self.scenes.append(self._scene(x, shown, noise, shrink, rng))
            pixels -= max(x.shape[0] * x.shape[1], FIELD**2)

    def cropped(self, examples: list[Example], side: int, rng: np.random.Generator) -> Sample:
        scene = self.scenes[int(rng.random() * len(self.scenes))]
        top, left = (int(rng.random() * (max(n - side, 0) + 1)) for n in scene.layers.shape[:2])
        layers = turned(scene.layers[top : top + side, left : left + side], int(rng.random() * 8))
        clean, noisy, weight = noisy_copy(scene._replace(layers=layers), rng)
        if rng.random() < LIGHTER:  # It must learn to leave a picture with less noise alone.
            noisy = clean + (noisy - clean) * LIGHTEST ** rng.random()
        light = spots(clean.shape, float(layers[:, :, 2].mean()), rng)
        noisy, clean = (np.minimum(values + light, scene.ends[1]) for values in (noisy, clean))
        noisy = (noisy * 255).round() / 255 if self.of_bytes else noisy
        floor = np.full((1, 1, 1), FLOOR * scene.sigma**2, np.float32)
        return self.packed(noisy, clean, None if weight.all() else weight)._replace(extra=floor)

    def sampler(self, cache: Cache, rng: np.random.Generator, device: torch.device) -> Sampler:
        return SceneSampler(self, cache, device)

    def sample(self, example: Example, rng: np.random.Generator) -> Sample:
        """The real picture, with a simulated pair in `extra`."""
        x, noise, shown = self._measured(example, rng)
        clean, noisy, weight = noisy_copy(
            self._scene(x, shown, noise, _FIRST_SHRINK[True], rng), rng
        )
        pair = self.packed(noisy, clean, weight)
        assert pair.target is not None
        parts = [pair.input, pair.target, np.broadcast_to(weight, pair.input.shape)]
        room = [(0, ours - theirs) for ours, theirs in zip(x.shape[:2], clean.shape, strict=False)]
        return self.packed(x, None, shown)._replace(
            extra=np.pad(np.dstack(parts), [*room, (0, 0)], "symmetric")
        )

    def validate(self, model: Model, batches: list[Batch]) -> float:
        scores = []
        for batch in batches:
            assert batch.extra is not None
            noisy, clean, weight = batch.extra.chunk(3, 1)
            error = ((model(noisy) - clean).square() * weight).sum() / weight.sum().clamp(min=1)
            scores.append(psnr(float(error)))
        return fmean(scores)

    def _measured(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[np.ndarray, Noise, np.ndarray | None]:
        number = int(rng.random() * len(example.notes))
        source = example.conversion.passes[number].source
        shown = None if example.shown is None else source.of(example.shown)
        return example.conversion.enter(example.input, source), example.notes[number], shown

    def _scene(
        self,
        x: np.ndarray,
        shown: np.ndarray | None,
        noise: Noise,
        shrink: float,
        rng: np.random.Generator,
    ) -> Scene:
        size = [
            max(round(length / shrink), min(length, self.config.train.crop))
            for length in x.shape[:2]
        ]
        clean = resized(x, size, "bicubic")
        weight = (
            np.ones_like(clean)
            if shown is None
            else resized(shown.astype(np.float32), size, "bilinear") > 0.99
        )
        ends = (0 if noise.clipped[0] else -np.inf), (1 if noise.clipped[1] else np.inf)
        strength = np.exp(rng.normal(0 if noise.independent else _MARGIN, _JITTER))
        measured = self.config.noise.measured
        if measured and measured.additive:
            # Such noise goes on below black and is cut off there, so the model can undo that.
            clean = (0.5 + (clean - 0.5) * rng.uniform(1, 1.1)).clip(*ends)
            centre, spread = (
                clean,
                np.broadcast_to(strength * np.median(noise.sigmas, 1), clean.shape),
            )
        else:
            clean = clean.clip(*ends)
            centre, spread = clipped_gaussian(clean, strength * noise.strength(clean), ends)
        layers = np.stack([clean, centre, spread, weight], 2, dtype=np.float32)
        return Scene(layers, noise.field(FIELD, rng), ends, noise.sigma)
