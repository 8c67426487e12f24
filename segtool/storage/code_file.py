"""The code file: what a model's encoder made of each plane of an image file."""

import json
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor

from segtool.errors import first_line
from segtool.images import exif
from segtool.images.conversion import Conversion
from segtool.images.series import Facts, Series
from segtool.images.tiff_description import descriptions
from segtool.storage.container import Format, parse_header, read_container, write_container
from segtool.storage.migrations import code_from_1

CODE, LATENT = Format("code", (code_from_1,)), Format("latent")

Tensors = dict[str, Tensor]


class Part(Facts):
    """One series of the image file."""

    series: Series
    conversion: Conversion

    @model_validator(mode="after")
    def _converts_the_series(self) -> Self:
        if self.conversion.passes[-1].source.stop != self.series.channels:
            raise ValueError("its conversion has other channels than its picture")
        return self


class CodeHeader(Facts):
    model: str
    """The fingerprint."""
    parts: Annotated[list[Part], Field(min_length=1)]

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        every = [part.series for part in self.parts]
        try:
            descriptions(every)
            for series in every:
                exif.for_writing(series, holds_resolution=False)
        except Exception as error:  # Parsers meet damaged data with every kind of exception.
            raise ValueError(f"its metadata cannot be read ({first_line(error)})") from error
        return self


def write_code(path: Path, header: CodeHeader, parts: list[Tensors]) -> None:
    write_container(path, CODE, json.loads(header.model_dump_json()), _joined(parts))


def write_latent(path: Path, header: CodeHeader, parts: list[Tensors]) -> None:
    height, width = header.parts[0].series.size
    label = {"model": header.model, "height": height, "width": width}
    write_container(path, LATENT, label, _joined([{"latent": part["latent"]} for part in parts]))


def read_code(path: Path) -> tuple[CodeHeader, list[Tensors]]:
    stored = read_container(path, CODE)
    header = parse_header(path, CodeHeader, stored.header)
    parts: dict[str, Tensors] = {_prefix(i): {} for i in range(len(header.parts))}
    for name, tensor in stored.tensors.items():
        number, slash, rest = name.rpartition("/")
        parts.get(number + slash, {})[rest] = tensor
    return header, list(parts.values())


def _joined(parts: list[Tensors]) -> Tensors:
    return {_prefix(i) + name: t for i, part in enumerate(parts) for name, t in part.items()}


def _prefix(number: int) -> str:
    return f"{number}/" if number else ""
