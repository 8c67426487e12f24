"""Reading a config from a preset or a TOML file, with overrides, and naming its faults."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from segtool.config.tables import Config, Tables
from segtool.errors import SegtoolError, first_line

_PRESETS = Path(__file__).parent / "presets"
_LARGEST_FILE = 1 << 16


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_config(source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Config:
    """`source` is a preset's name or a file. Each override is "section.key=value"."""
    return parse_config(merged(read_tables(source), read_overrides(overrides)), str(source))


def read_tables(source: str | os.PathLike[str]) -> Tables:
    path = _PRESETS / f"{source}.toml" if source in preset_names() else Path(source)
    if not path.is_file():
        raise SegtoolError(f"{source} is not a file or a preset ({', '.join(preset_names())})")
    if path.stat().st_size > _LARGEST_FILE:
        raise SegtoolError(f"{source} is too large for a config: the limit is 64 kB")
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SegtoolError(f"{source} is not UTF-8 text: save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SegtoolError(f"{source} is not valid TOML: {first_line(error)}") from error
    if not data:
        raise SegtoolError(f"{source} is empty: a config needs at least one key")
    for name, table in data.items():
        if not isinstance(table, dict):
            raise SegtoolError(f"{source}: {name} must stand under a heading, such as [train]")
    return data


def read_overrides(overrides: Iterable[str]) -> Tables:
    tables: Tables = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        section, dot, name = key.partition(".")
        if not (equals and dot):
            raise SegtoolError(
                f"--set takes SECTION.KEY=VALUE, such as train.crop=64, not {override!r}"
            )
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # The shell has taken the quotes off a word.
        tables.setdefault(section, {})[name] = value
    return tables


def with_mask_options(config: Config, ignore: str | None, channel: str | None) -> Config:
    """Those that are given take the place of what the model remembers."""
    if config.objects.count and config.masks.ignore == 0:  # Or no false object would ever count.
        config = config.changed("masks", ignore=None)
    for option, changes in (
        ("ignore", {"ignore": ignore}),
        ("channel", {"channel": channel, "channel_name": None}),
    ):
        if changes[option] is not None:
            config = parse_config(merged(config.model_dump(), {"masks": changes}), f"--{option}")
    return config


def merged(tables: Tables, changes: Tables) -> Tables:
    return {name: tables.get(name, {}) | changes.get(name, {}) for name in tables | changes}


def parse_config(data: object, source: str) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise SegtoolError(f"{source}: {_explain(error)}") from error


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key, message = ".".join(names), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        owner: Any = Config.model_fields[names[0]].annotation if len(names) > 1 else Config
        return f"unknown key {key!r}; the choices are {', '.join(owner.model_fields)}"
    if isinstance(problem["input"], dict):
        return f"{key}: {message}"
    return f"{key} = {problem['input']!r}: {message[0].lower()}{message[1:]}"
