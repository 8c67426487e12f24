"""The size of a code, beside that of other formats."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from segtool.images.other_formats import Sizes
from segtool.tables import Line


class Rates(NamedTuple):
    bits_per_pixel: float | None
    other_formats: Sizes
    """Their bits per pixel for the same PSNR. Empty if they were not tried."""


def formats_in(rows: Iterable[Sizes]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row)]


def rate_text(bits: float) -> str:
    return f"{bits:.3f}" if bits < 10 else f"{bits:.1f}"


def rate_cells(others: Sizes, names: Iterable[str]) -> list[str]:
    return [
        rate_text(bits) if (bits := others.get(name)) else "-" * (name in others) for name in names
    ]


def rate_notes(rows: Sequence[Sizes]) -> Iterator[Line]:
    if any(rows):
        dash = " A dash is one that cannot do that." * any(None in row.values() for row in rows)
        yield Line(f"The other formats' bits per pixel are for the same PSNR.{dash}", "dim")
    if any(rows) and not all(rows):
        yield Line(
            "Only the first few pictures were compared. `segtool evaluate` compares all.", "dim"
        )
