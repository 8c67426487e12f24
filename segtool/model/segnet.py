"""The two halves of a plain SegNet."""

from typing import Any

from torch import Tensor, nn

from segtool.model.fused import merged
from segtool.model.stock import Bridge
from segtool.ops.derived import derived


class Encoder(nn.ModuleDict):
    def down(self, x: Tensor) -> tuple[Tensor, list[Bridge]]:
        """The latent, and a bridge from each pool."""
        blocks: list[Any] = [*self.values()]
        bridges = []
        for block in blocks:
            out, switches = block(x)
            if block.spec.pools:
                skip = x if block.spec.skip else None
                bridges.append(Bridge((x.shape[2], x.shape[3]), switches, skip))
            x = out
        return x, bridges


class Decoder(nn.ModuleDict):
    def up(
        self, x: Tensor, bridges: list[Bridge], plus: Tensor | None, rectified: bool, fixed: bool
    ) -> Tensor:
        """`rectified` says that `x` comes from a ReLU, and `fixed` that layers may merge."""
        blocks: list[Any] = derived(merged, *self.values()) if fixed else [*self.values()]
        for block in blocks:
            spec = block.spec
            bridge = bridges[spec.level] if spec.grows else None
            # The last kernel can add `plus`, as it would a skip.
            if bridge and spec.name == "out" and bridge.skip is None:
                bridge, plus = bridge._replace(skip=plus), None
            x, rectified = block(x, bridge, rectified)[0], "relu" in spec.steps
        return x if plus is None else plus + x
