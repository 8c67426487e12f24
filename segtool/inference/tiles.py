"""Running a model over a picture of any size, with the result that one pass would give.

Tiles start on the pooling grid, so they pool the same windows as the whole picture would, and they
overlap by the model's reach, so no kept pixel can tell that there was an edge. Integer products
round differently in each tile, but no more coarsely at its edge than within.
"""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from segtool.devices import memory_of, require_memory
from segtool.errors import SegtoolError
from segtool.images.values.conversion import Pass
from segtool.images.values.tensors import adapted, entered, sent_picture
from segtool.model import costs
from segtool.model.network import Network, shrunk
from segtool.model.runner import Runner
from segtool.ops import upsample_bilinear2d
from segtool.tasks.head import Output, Plane

_TILE_MEMORY = {"cpu": 1 << 27}
_GPU_TILE_MEMORY = 1 << 30
_STRIP_VALUES, _GPU_STRIP_VALUES = 1 << 22, 1 << 25

Area = tuple[slice, slice]


class Tile(NamedTuple):
    seen: Area
    """What the network is given."""
    kept: Area
    """The part of that which goes into the result."""

    @property
    def size(self) -> tuple[int, int]:
        """Of what is seen."""
        return self.seen[0].stop - self.seen[0].start, self.seen[1].stop - self.seen[1].start

    @property
    def kept_within_seen(self) -> Area:
        rows, columns = (
            slice(kept.start - seen.start, kept.stop - seen.start)
            for seen, kept in zip(self.seen, self.kept, strict=True)
        )
        return rows, columns

    def pooled(self, level: int) -> "Tile":
        """The same tile, after that many poolings."""

        def shrink(span: slice) -> slice:
            return slice(span.start >> level, -(-span.stop >> level))

        return Tile(*((shrink(rows), shrink(columns)) for rows, columns in self))


class TiledRunner:
    """For a model that shrinks its input, only the working size is ever held as floats. The full
    size goes by in strips."""

    def __init__(self, network: Network, side: int | None, precision: str) -> None:
        self.network, self._side, self.runner = network, side, Runner(network, precision)
        self._shrink: int = network.architecture.shrink
        self._exact = Runner(network, "float32") if network.device.type == "cpu" else self.runner

    def at(self, smaller: int) -> "TiledRunner":
        """One that shrinks its input that many times more."""
        if smaller == 1:
            return self
        other, arch = copy.copy(self), self.network.architecture
        other.network, other._shrink = copy.copy(self.network), self._shrink * smaller
        other.network.architecture = arch.model_copy(update={"shrink": other._shrink})
        return other

    def coder(self, size: tuple[int, int]) -> Runner:
        """The parts of a code must agree on the switches in their margins, and integer products
        round differently in each tile."""
        return self._exact if len([*cut(self.network, size, self._side)]) > 1 else self.runner

    def tiles(self, plane: Plane) -> Iterator[tuple[Tile, int, Pass]]:
        """Each tile, with each of the plane's numbered passes."""
        for tile in cut(self.network, plane.picture.size, self._side):
            for number, trip in enumerate(plane.conversion.passes):
                yield tile, number, trip

    def input(self, plane: Plane, tile: Tile, trip: Pass) -> Tensor:
        """At the working size."""
        pixels, device, parts = plane.pixels[tile.seen], self.network.device, []
        step = len(pixels) if self._shrink == 1 else self._strip_height(pixels[0].size)
        for rows in (slice(top, top + step) for top in range(0, len(pixels), step)):
            x = entered(plane.conversion, pixels[rows], trip.source, device)
            if plane.noise is not None:
                added = trip.source.of(plane.noise)[tile.seen][rows] / trip.source.range.span
                x += sent_picture(added, device)
            parts.append(shrunk(x, self._shrink))
        x = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
        return adapted(x, self.network.architecture.channels)

    def outputs(
        self,
        plane: Plane,
        run: Callable[[Tile, int], Tensor] | None = None,
    ) -> Iterator[Output]:
        """`run` takes the place of the whole network, for a tile and a pass's number."""
        for tile, number, trip in self.tiles(plane):
            y = run(tile, number) if run else self.runner(self.input(plane, tile, trip), 1)
            if not y.sum().isfinite():
                raise SegtoolError(
                    "the model gives NaN for this picture: its weights are not usable"
                )
            if self._shrink == 1:
                yield Output(trip, tile.kept, y[..., *tile.kept_within_seen])
            else:
                yield from self._enlarged(y, tile, trip)

    def _enlarged(self, y: Tensor, tile: Tile, trip: Pass) -> Iterator[Output]:
        (rows, columns), shrink, first = tile.kept_within_seen, self._shrink, tile.seen[0].start
        step = self._strip_height(y.shape[1] * tile.size[1])
        for top in range(rows.start, rows.stop, step):
            bottom, above = min(top + step, rows.stop), max(top // shrink - 1, 0)
            strip = upsample_bilinear2d(y[:, :, above : bottom // shrink + 2], shrink)
            within = slice(top - above * shrink, bottom - above * shrink)
            area = slice(first + top, first + bottom), tile.kept[1]
            yield Output(trip, area, strip[:, :, within, columns])

    def _strip_height(self, values_per_row: int) -> int:
        values = _STRIP_VALUES if self.network.device.type == "cpu" else _GPU_STRIP_VALUES
        return self._shrink * max(values // (values_per_row * self._shrink), 4)


def cut(model: Network, size: tuple[int, int], side: int | None = None) -> Iterator[Tile]:
    """`side` is the kept part's, rounded up to the grid. By default it suits the model."""
    arch = model.architecture
    margin = _round_up(costs.reach(arch), arch.grid) * arch.shrink
    side = _round_up(side or _default_side(model) * arch.shrink, arch.grid * arch.shrink)
    seen = [min(length, side + 2 * margin) for length in size]
    needed = costs.memory(arch, 1, seen[0] // arch.shrink, seen[1] // arch.shrink, training=False)
    require_memory(model.device, needed, f"a tile of {seen[1]}x{seen[0]}")

    def spans(length: int) -> Iterator[tuple[slice, slice]]:
        step = length if length <= side + 2 * margin else side
        for start in range(0, length, step):
            stop = min(start + step, length)
            yield slice(max(start - margin, 0), min(stop + margin, length)), slice(start, stop)

    for seen_rows, kept_rows in spans(size[0]):
        for seen_columns, kept_columns in spans(size[1]):
            yield Tile((seen_rows, seen_columns), (kept_rows, kept_columns))


def _default_side(model: Network) -> int:
    arch = model.architecture
    per_pixel = max((b.inputs + b.outputs) * 4 / 4**b.level for b in arch.blocks)
    memory = min(_TILE_MEMORY.get(model.device.type, _GPU_TILE_MEMORY), memory_of(model.device) / 4)
    fitting = (memory / per_pixel) ** 0.5
    # A long reach earns up to twice the memory, to keep the margins a small part of the work.
    return int(max(fitting, min(28 * costs.reach(arch), 1.4 * fitting), 4 * costs.reach(arch)))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
