"""Printing. Results go to stdout and all else to stderr, and no text is ever read as markup."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from segtool.files import write_file

Item = TypeVar("Item")

_UNLIMITED = 10_000
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


# There is only one, so that a warning can go above a progress bar and not through it.
ERRORS = console(stderr=True)


def plain(value: object) -> str:
    """With control characters spelt out, so that a file's name cannot steer the terminal."""
    return str(value).translate(_CONTROLS)


def line(text: str = "", style: str = "") -> None:
    """Never broken, so that a path or a command can be copied."""
    console().print(Text(plain(text), style), soft_wrap=True)


def say(level: str, message: str) -> None:
    label = Text(f"{level}: ", "bold red" if level == "error" else "yellow")
    ERRORS.print(label + plain(message), soft_wrap=True)


class Problems:
    """Names each skipped file as it comes."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def __call__(self, message: str) -> None:
        self.messages.append(message)
        say("skipped", message)

    def exit_if_any(self) -> None:
        if self.messages:
            sys.exit(1)


def progress(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    if total < 2 or not ERRORS.is_terminal:
        yield from items
        return
    with Progress(console=ERRORS, transient=True, redirect_stderr=False) as display:
        yield from display.track(items, total, description=label)


def table(*headers: str, text_columns: int = 1) -> Table:
    columns = (
        Column(header, justify="left" if i < text_columns else "right", overflow="fold")
        for i, header in enumerate(headers)
    )
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )


def show(rows: Table) -> None:
    """A pipe gets whole rows. On a narrow terminal, names fold before numbers do."""
    screen = console()
    if not screen.is_terminal:
        screen.width = _UNLIMITED
    for column in rows.columns:
        column.no_wrap = column.justify == "right" or not column.header
    screen.print(rows)


def print_json(document: Any) -> None:
    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2))


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, tuple):
            return dimensions(value)
        # A spreadsheet would run text that starts like a formula.
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerows([rows[0], *(map(cell, row.values()) for row in rows)])
    write_file(path, stream.getvalue().encode(errors="backslashreplace"))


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


def machine(hardware: dict[str, str | int]) -> str:
    return "{device}, {threads} threads, {instruction_set}, torch {torch}".format(**hardware)
