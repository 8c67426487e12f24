"""Tables, and the text in their cells. No text is ever read as markup."""

from collections.abc import Sequence
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table

_UNLIMITED, _NAME = 10_000, 10
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


class Line(NamedTuple):
    """Of text between tables."""

    text: str = ""
    style: str = ""


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(value: object) -> str:
    """With control characters spelt out, so that a file's name cannot steer the terminal."""
    return str(value).translate(_CONTROLS)


def table(*headers: str, text_columns: int = 1) -> Table:
    columns = (
        Column(header, justify="left" if i < text_columns else "right", overflow="fold")
        for i, header in enumerate(headers)
    )
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )


def show(rows: Table, screen: Console | None = None) -> None:
    """A pipe gets whole rows. On a narrow terminal, names fold, but never to nothing."""
    screen = screen or console()
    if not screen.is_terminal:
        screen.width = _UNLIMITED
    for column in rows.columns:
        column.no_wrap = column.justify == "right" or not column.header
    widths = (
        max(cell_len(str(cell)) for cell in (column.header, *column.cells))
        for column in rows.columns
    )
    least = (w if c.no_wrap else min(w, _NAME) for c, w in zip(rows.columns, widths, strict=True))
    screen.width = max(screen.width, sum(least) + 2 * (len(rows.columns) - 1))
    screen.print(rows)


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def quantity(count: float | None, unit: str = "") -> str:
    """1234 is 1.2k. Nothing is blank."""
    if not count:
        return ""
    power = min((len(str(int(count))) - 1) // 3, 4)
    scaled = count / 1000**power
    return f"{scaled:.{int(power > 0 and scaled < 99.5)}f}{' kMGT'[power].strip()}{unit}"


def bar(share: float, width: int = 10) -> str:
    eighths = round(min(max(share, 0), 1) * width * 8)
    if not console().encoding.startswith("utf"):
        return "#" * round(eighths / 8)
    return "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()
