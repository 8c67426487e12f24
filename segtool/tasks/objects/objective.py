"""The loss on both maps, and the F1 of the objects that they give."""

import numpy as np
import skimage
import torch
from torch import Tensor
from torch.nn import functional as F

from segtool import ops
from segtool.config.fitted import FittedObjects
from segtool.config.tables import Config
from segtool.images.objects.matching import Matches
from segtool.images.objects.outlines import outlined
from segtool.images.objects.separating import separated
from segtool.images.picture import as_values
from segtool.images.sheet import Panel
from segtool.model.network import Network
from segtool.tasks.objects.maps import maps_of
from segtool.tasks.objects.sampler import ObjectBatch
from segtool.tasks.parts import Loss, Metric, Model, Objective

_DEPTH, _STEEP, _CONTACT, _MISCOUNT = 4, 80, 16, 0.15
_OTHERS: dict[str, list[float]] = {"lone": [0.55, 0.75], "seed": [0.35, 0.55, 0.65]}
_SPECKS = 0.02
_CHANCE = 0.004  # Of the objects. Other thresholds must gain more than that.


class ObjectObjective(Objective):
    metric = Metric("f1", "F1", "%", crops="training crops, by pixels")
    steady_from, tally_size = 0.8, 2

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._usual = config.objects

    def loss(self, model: Model, batch: ObjectBatch) -> Loss:
        """Crops come at the network's working size."""
        scores, known = model(batch.input, shrink=1).float(), batch.known.float()
        weights = torch.cat([known[:, :1], known[:, 1:] * _depth_weights(batch.maps)], 1)
        total = F.binary_cross_entropy_with_logits(scores, batch.maps, weights, reduction="sum")
        terms = known[:, 1].sum()
        found, true = (
            (scores.detach()[:, 0] > 0) & batch.known[:, 0],
            (batch.maps[:, 0] > 0.5) & batch.known[:, 0],
        )
        tally = torch.stack([2 * (found & true).sum(), found.sum() + true.sum()]).float()
        return Loss(total.detach(), terms, total / known[:, 1].numel(), tally)

    def score(self, loss: float, tally: Tensor) -> float:
        return 100 * float(tally[0] / tally[1].clamp(min=1e-9))

    def validate(self, model: Model, held_out: list[ObjectBatch]) -> float:
        """Each threshold that is tuned takes, in turn, its best value."""
        maps = [self._maps(model, batch) for batch in held_out]
        truths = [(_truth(batch), as_values(batch.known)[..., 0]) for batch in held_out]

        def matches(limits: FittedObjects) -> Matches:
            found = (self._separated(each, limits) for each in maps)
            return Matches.joined(
                Matches.of(a, b, known) for (a, known), b in zip(truths, found, strict=True)
            )

        best, scale = matches(limits := self._usual), self.config.model.cached_shrink**2
        # A larger least area would leave real objects out, and so raise the median.
        areas = [factor * limits.least_area for factor in (2, 3)]
        others = _OTHERS | {
            "least_area": [a for a in areas if np.mean(best.true_areas < a / scale) < _SPECKS]
        }
        chance = max(_CHANCE * len(best.true_areas), 1.5)
        for key in limits.tuned:
            for tried in [limits.model_copy(update={key: value}) for value in others[key]]:
                if _worth(own := matches(tried)) > _worth(best) + chance:
                    best, limits = own, tried
        self.config = self.config.changed("objects", **limits.model_dump())
        return 100 * best.f1[0]

    def fault(self, network: Network, held_out: list[ObjectBatch], settled: bool) -> str | None:
        if settled and not any(self._maps(network, batch)[0].any() for batch in held_out):
            return "collapsed: it finds no object"
        return None

    def preview(self, model: Model, batch: ObjectBatch) -> list[Panel]:
        picture = as_values(batch.input)[..., :3]
        found = self._separated(self._maps(model, batch), self.config.objects)
        shown = (picture.clip(0, 1) * 255).astype(np.uint8)
        drawn = (outlined(shown, labels) / np.float32(255) for labels in (found, _truth(batch)))
        return [("input", picture), *zip(("found", "mask"), drawn, strict=True)]

    def _separated(self, maps: tuple[np.ndarray, np.ndarray], limits: FittedObjects) -> np.ndarray:
        """At the size that the cache keeps."""
        least = -(-limits.least_area // self.config.model.cached_shrink**2)
        return separated(*maps, limits.model_copy(update={"least_area": least}))

    def _maps(self, model: Model, batch: ObjectBatch) -> tuple[np.ndarray, np.ndarray]:
        arch = self.config.model
        return maps_of(model(batch.input, shrink=arch.shrink // arch.cached_shrink))


def _depth_weights(maps: Tensor) -> Tensor:
    """Small objects, whose depth rises steeply, and places where two meet decide the count. The
    inside map has no weights, as they would bias the areas."""
    inside, depth = maps.split(1, 1)
    slope = F.pad(depth.diff(dim=2).abs(), (0, 0, 0, 1)) + F.pad(depth.diff(dim=3).abs(), (0, 1))
    steepness, around = ops.avg_pool2d(torch.cat([slope, inside], 1), 5, 1, 2).split(1, 1)
    return _DEPTH + _STEEP * steepness + _CONTACT * ((around > 0.85) & (depth < 0.35))


def _worth(matches: Matches) -> float:
    """In objects. F1 alone would sooner miss a doubtful one, and so counts would be low."""
    true, found = len(matches.true_areas), len(matches.found_areas)
    return matches.f1[0] * true - _MISCOUNT * abs(found - true)


def _truth(whole: ObjectBatch) -> np.ndarray:
    return np.asarray(skimage.measure.label(as_values(whole.maps)[..., 1], connectivity=2))
