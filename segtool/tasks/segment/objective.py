"""A segmenter's loss, and its mean IoU."""

import numpy as np
from torch import Tensor

from segtool.config.tables import Config
from segtool.images.masks.overlap import Confusion
from segtool.images.masks.write import class_colours, overlaid
from segtool.images.picture import as_values
from segtool.images.sheet import Panel
from segtool.model.network import Network
from segtool.tasks.parts import Loss, Metric, Model, Objective
from segtool.tasks.segment.loss import mask_loss, stroke_loss
from segtool.tasks.segment.sampler import LabelledBatch


class MaskObjective(Objective):
    metric = Metric("miou", "mIoU", "%", crops="training crops, zoomed and relit")
    steady_from = 0.8

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._masks, self._count = config.masks, len(config.masks.classes)
        self.tally_size = 2 * self._count

    def loss(self, model: Model, batch: LabelledBatch) -> Loss:
        """Crops come at the network's working size."""
        scores = model(batch.input, shrink=1)
        if self._masks.sparse and batch.inside is not None:
            return stroke_loss(scores, batch.labels, batch.inside)
        return mask_loss(scores, batch.labels, tuple(self._masks.shares))

    def score(self, loss: float, tally: Tensor) -> float:
        hits, unions = tally.view(2, -1)
        return 100 * float((hits / unions)[unions > 0].mean().nan_to_num())

    def validate(self, model: Model, held_out: list[LabelledBatch]) -> float:
        return 100 * self._confusion(model, held_out).means["iou"]

    def fault(self, network: Network, held_out: list[LabelledBatch], settled: bool) -> str | None:
        if not settled:
            return None
        counts = self._confusion(network, held_out).counts
        if np.count_nonzero(counts.sum(0)) == 1 and counts.trace() < 0.99 * counts.sum():
            return "collapsed: it gives every pixel one class"
        return None

    def preview(self, model: Model, batch: LabelledBatch) -> list[Panel]:
        picture, colours = as_values(batch.input), class_colours(self._masks)
        truth, found = self._compared(model, batch)
        return [
            ("input", picture),
            ("found", overlaid(picture, found, self._masks)),
            ("mask (white: unlabelled)", np.insert(colours, 0, 1, 0)[truth]),
        ]

    def _confusion(self, model: Model, held_out: list[LabelledBatch]) -> Confusion:
        pairs = (self._compared(model, batch) for batch in held_out)
        return Confusion(np.sum([Confusion.of(*pair, self._count).counts for pair in pairs], 0))

    def _compared(self, model: Model, batch: LabelledBatch) -> tuple[np.ndarray, np.ndarray]:
        """A whole example's labels, and those that the model finds."""
        arch = self.config.model
        scores = as_values(model(batch.input, shrink=arch.shrink // arch.cached_shrink))
        return batch.labels[0].cpu().numpy(), scores.argmax(2) + 1
