"""Printing. Results go to stdout and all else to stderr, and no text is ever read as markup."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from segtool.files import writing
from segtool.tables import Line, console, dimensions, plain, show

Item = TypeVar("Item")

# There is only one, so that a warning can go above a progress bar and not through it.
ERRORS = console(stderr=True)


def line(text: str = "", style: str = "") -> None:
    """Never broken, so that a path or a command can be copied."""
    console().print(Text(plain(text), style), soft_wrap=True)


def show_all(parts: Iterable[Table | Line]) -> None:
    for part in parts:
        line(*part) if isinstance(part, Line) else show(part)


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


def print_json(document: Any) -> None:
    print(json.dumps(to_jsonable_python(document, inf_nan_mode="null"), indent=2))


def write_csv(path: Path, rows: Iterable[dict[str, Any]], columns: list[str] | None = None) -> None:
    """The `columns` are by default those of the first row."""

    def cell(value: Any) -> Any:
        if not isinstance(value, tuple | list | str):
            return value
        if isinstance(value, tuple):
            return dimensions(value)
        value = " ".join(value) if isinstance(value, list) else value
        # A spreadsheet would run text that starts like a formula.
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    if columns is None:
        columns = [*(rows := list(rows))[0]]
    with writing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow(map(cell, columns))
        writer.writerows(map(cell, map(row.get, columns)) for row in rows)
        text.detach()


def machine(hardware: dict[str, str | int]) -> str:
    s = "s" * (hardware["threads"] != 1)
    return "{device}, {threads} thread{s}, {instruction_set}, torch {torch}".format(**hardware, s=s)
