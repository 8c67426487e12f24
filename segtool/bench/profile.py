"""The layer profile as data, which is also its saved format."""

import re
from typing import Literal

from pydantic import BaseModel, Field

FORMAT_VERSION = 2


class Times(BaseModel):
    """Medians, and the range of the middle half of the samples."""

    forward_ms: float
    backward_ms: float
    forward_spread_ms: float = 0.0
    backward_spread_ms: float = 0.0

    @property
    def ms(self) -> float:
        return self.forward_ms + self.backward_ms

    @property
    def spread_ms(self) -> float:
        return self.forward_spread_ms + self.backward_spread_ms


class Row(Times):
    name: str
    kind: str = ""
    output_shape: tuple[int, ...] = ()
    parameters: int = 0
    share: float = 0.0
    forward_flops: int | None = 0
    backward_flops: int | None = 0
    """None where it ran an op whose cost is unknown."""
    uncounted: list[str] = []
    """Those ops."""
    forward_bytes: int = 0
    backward_bytes: int = 0
    kept_bytes: int = 0
    bound: Literal["compute", "memory"] | None = None
    percent_of_limit: float | None = None
    replaces: list[str] = []
    """The stock rows that it stands for, where those are not the ones under its own name."""

    @property
    def flops(self) -> int | None:
        if self.forward_flops is None or self.backward_flops is None:
            return None
        return self.forward_flops + self.backward_flops

    @property
    def moved_bytes(self) -> int:
        return self.forward_bytes + self.backward_bytes


class Profile(BaseModel):
    format_version: int = FORMAT_VERSION
    hardware: dict[str, str | int]
    input_shape: tuple[int, ...]
    other_input_shapes: list[tuple[int, ...]] = []
    ceilings: dict[str, float] = {}
    layers: list[Row]
    """The last row is what the others leave of `total`."""
    total: Times
    """Measured with no hooks on the model."""
    totals_ms: list[float] = Field(default=[], exclude=True)
    """Each sample of `total`. They are not saved."""
    acceleration: str = Field(default="", exclude=True)
    """What `accelerate` fused, and what it left alone."""
    warnings: list[str] = Field(default=[], exclude=True)
    """Why the times may mislead."""
    findings: list[str] = Field(default=[], exclude=True)
    """What to do next. These three are not saved either."""
    torch: "Profile | None" = None
    """The same model on stock layers."""

    def stock_rows(self, row: Row) -> list[Row]:
        """The stock layers that one of ours stands for."""
        rows = self.torch.layers if self.torch else []
        if row.replaces:
            return [other for other in rows if other.name in row.replaces]
        name, use = _name_and_use(row)
        named = ((other, *_name_and_use(other)) for other in rows)
        return [
            other
            for other, theirs, their_use in named
            if their_use == use and (theirs == name or theirs.startswith((f"{name}.", f"{name} ")))
        ]


def _name_and_use(row: Row) -> tuple[str, str]:
    """Of "a.b #2 (own ops)", "a.b (own ops)" and "#2"."""
    use = re.search(r" #\d+", row.name)
    return (row.name.replace(use[0], ""), use[0]) if use else (row.name, "")
