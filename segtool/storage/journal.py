"""What a folder job has done so far, so that the same command can carry on after a break.

Each line is an `Entry`. The file is removed when the job has finished with no failure.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from segtool.files import destination, write_file

JOURNAL_FILE = ".segtool-unfinished"

Stamp = tuple[int, int]


class Entry(BaseModel):
    format_version: Literal[1] = 1
    job: str
    """A digest of the model, the options, the output's name and the state of its source."""
    outputs: list[Stamp | None]
    """Sizes and times: before the work, or after it if there is a result."""
    result: str | None = None


class Journal:
    def __init__(self, folder: Path, settings: object) -> None:
        self._folder, self._settings = destination(folder), settings
        self._entries: dict[str, Entry] = {}
        path = self._folder / JOURNAL_FILE
        lines = path.read_bytes().splitlines() if path.is_file() else []
        self._lines = set(lines)
        for line in lines:
            with suppress(ValueError):  # The break may have come in the middle of a line.
                entry = Entry.model_validate_json(line)
                self._entries[entry.job] = entry

    def result(self, source: Path | None, outputs: list[Path]) -> str | None:
        """What was recorded, if the work was finished and nothing has touched it since."""
        entry = self._entries.get(self._job(source, outputs))
        return entry.result if entry and entry.outputs == _stamps(outputs) else None

    def own(self, source: Path | None, outputs: list[Path]) -> list[Path]:
        """The outputs that this job made, and may make again without being forced."""
        entry = self._entries.get(self._job(source, outputs))
        if entry is None:
            return []
        states = zip(outputs, entry.outputs, _stamps(outputs), strict=False)
        return [path for path, then, now in states if (then == now) == (entry.result is not None)]

    def note(self, source: Path | None, outputs: list[Path], result: str | None = None) -> None:
        """Once before the work, and once with its result."""
        entry = Entry(job=self._job(source, outputs), outputs=_stamps(outputs), result=result)
        with (self._folder / JOURNAL_FILE).open("a", encoding="utf-8") as file:
            file.write(f"\n{(line := entry.model_dump_json())}")
        self._lines.add(line.encode())

    def close(self) -> None:
        """Another job's lines stay, if it has added any since this one began."""
        path = self._folder / JOURNAL_FILE
        lines = path.read_bytes().splitlines() if path.is_file() else []
        if others := [line for line in lines if line and line not in self._lines]:
            write_file(path, b"\n".join(others))
        else:
            path.unlink(missing_ok=True)

    def _job(self, source: Path | None, outputs: list[Path]) -> str:
        return state_of(
            [source] if source else [],
            [self._settings, [str(destination(path)) for path in outputs]],
        )


def state_of(sources: list[Path], settings: object) -> str:
    """A digest that changes when they do."""
    names = [str(destination(path)) for path in sources]
    return hashlib.sha256(ascii([settings, names, _stamps(sources)]).encode()).hexdigest()


def _stamps(paths: list[Path]) -> list[Stamp | None]:
    places = map(destination, paths)
    return [(p.stat().st_size, p.stat().st_mtime_ns) if p.exists() else None for p in places]
