"""Running a model over a picture of any size, with the result that one pass would give.

Tiles start on the pooling grid, so they pool the same windows as the whole picture would, and they
overlap by the model's reach, so no kept pixel can tell that there was an edge.
"""

from collections.abc import Iterator
from typing import NamedTuple

from segtool.devices import memory_of, require_memory
from segtool.model import costs
from segtool.model.network import Network

_TILE_MEMORY = {"cpu": 1 << 27}
_GPU_TILE_MEMORY = 1 << 30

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


def cut(model: Network, size: tuple[int, int], side: int | None = None) -> Iterator[Tile]:
    """`side` is the kept part's, rounded up to the grid. By default it suits the model."""
    shape = model.config.model
    margin = _round_up(costs.reach(shape), shape.grid) * shape.shrink
    side = _round_up(side or _default_side(model) * shape.shrink, shape.grid * shape.shrink)
    seen = [min(length, side + 2 * margin) for length in size]
    needed = costs.memory(
        shape, 1, seen[0] // shape.shrink, seen[1] // shape.shrink, training=False
    )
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
    shape = model.config.model
    per_pixel = max((b.inputs + b.outputs) * 4 / 4**b.level for b in shape.blocks)
    memory = min(_TILE_MEMORY.get(model.device.type, _GPU_TILE_MEMORY), memory_of(model.device) / 4)
    fitting = (memory / per_pixel) ** 0.5
    # A long reach earns up to twice the memory, to keep the margins a small part of the work.
    return int(max(fitting, min(28 * costs.reach(shape), 1.4 * fitting), 4 * costs.reach(shape)))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
