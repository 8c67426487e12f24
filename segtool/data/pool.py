"""Batches that are cut on a GPU, which one CPU thread could not feed with crops.

The device keeps a ring of pieces, each up to twice a crop's side. For each step, the host sends
half as many new pixels as the step takes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtool.data.batches import PADDING, Batch, Sample, sent, stack

_PIECES_PER_CROP, _USES = 4, 2


class Pool:
    def __init__(self, batch: int, crop: int, device: torch.device) -> None:
        self._batch, self._crop, self._device = batch, crop, device
        self._sizes = np.zeros((_PIECES_PER_CROP * batch, 2), np.int64)
        self._rings: dict[str, Tensor] = {}
        """Each field, as (piece, row, column, channel). An extra is one pixel."""
        self._added = 0

    def refresh(self, piece: Callable[[], Sample]) -> None:
        """The first call brings a piece for each crop."""
        pieces, wanted = list[Sample](), self._batch * self._crop**2 / _USES
        while len(pieces) < self._batch and (wanted > 0 or not self._added):
            pieces.append(piece())
            wanted -= pieces[-1].input[..., 0].size
        slots = (self._added + np.arange(len(pieces))) % len(self._sizes)
        self._sizes[slots] = [each.input.shape[:2] for each in pieces]
        self._added += len(pieces)
        host, places = stack([each._replace(extra=None) for each in pieces]), self._sent(slots)
        own_target = host.target is not host.input
        fields: dict[str, Any] = host._asdict() | ({} if own_target else {"target": None})
        if extras := [each.extra for each in pieces if each.extra is not None]:
            fields["extra"] = torch.from_numpy(np.stack(extras)).permute(0, 3, 1, 2)
        fields = {name: x if x is None else sent(x, self._device) for name, x in fields.items()}
        if fields["weight"] is None:
            fields["weight"] = torch.ones_like(fields["target" if own_target else "input"]).float()
        for (name, values), padding in zip(fields.items(), PADDING, strict=True):
            if values is not None:
                self._store(name, values.permute(0, 2, 3, 1), padding, places)

    def cut(self, side: int, rng: np.random.Generator) -> Batch:
        """One launch for each field, and no wait for the device."""
        chosen = rng.integers(min(self._added, len(self._sizes)), size=self._batch)
        sizes = self._sizes[chosen]
        height, width = np.clip(sizes.max(0), 3, side)
        corners = rng.integers(np.maximum(sizes - (height, width), 0) + 1)
        down, across = (corners[:, [i]] + np.arange(n) for i, n in enumerate((height, width)))
        pieces, rows, columns = map(self._sent, (chosen, down, across))
        at = pieces[:, None, None], rows[:, :, None], columns[:, None]
        found = {
            name: ring[pieces if name == "extra" else at].permute(0, 3, 1, 2)
            for name, ring in self._rings.items()
        }
        x = found["input"]
        return Batch(x, found.get("target", x), found["weight"], found.get("extra"))

    def _store(self, name: str, values: Tensor, padding: float, slots: Tensor) -> None:
        side = 1 if name == "extra" else 2 * self._crop
        if name not in self._rings:
            self._rings[name] = values.new_empty(len(self._sizes), side, side, values.shape[3])
        whole = values.new_full((len(values), side, side, values.shape[3]), padding)
        whole[:, : values.shape[1], : values.shape[2]] = values
        self._rings[name][slots] = whole

    def _sent(self, numbers: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(numbers), self._device)
