"""The code file: what a model's encoder made of each plane of an image file."""

import json
import math
import zlib
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from segtool.errors import first_line
from segtool.images.description import descriptions
from segtool.images.formats import exif
from segtool.images.series import Facts, Series
from segtool.images.values.conversion import Conversion
from segtool.storage.container import Format, parse_header, read_container, write_container
from segtool.storage.migrations import code_from_1, code_from_2

CODE, LATENT = Format("code", (code_from_1, code_from_2)), Format("latent")

Tensors = dict[str, Tensor]
Layout = dict[str, tuple[tuple[int, ...], torch.dtype]]
"""Each tensor's shape and type."""

_ZLIB = ".zlib"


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
        require_writable_metadata([part.series for part in self.parts])
        return self


def require_writable_metadata(every: list[Series]) -> None:
    try:
        descriptions(every)
        for series in every:
            exif.for_writing(series, holds_resolution=False)
    except Exception as error:  # Parsers meet damaged data with every kind of exception.
        raise ValueError(f"its metadata cannot be read ({first_line(error)})") from error


def write_code(path: Path, header: CodeHeader, parts: list[Tensors]) -> None:
    write_container(path, CODE, json.loads(header.model_dump_json()), _joined(parts))


def write_latent(path: Path, header: CodeHeader, parts: list[Tensors]) -> None:
    height, width = header.parts[0].series.size
    label = {"model": header.model, "height": height, "width": width}
    write_container(path, LATENT, label, _joined(parts))


def read_code(path: Path) -> tuple[CodeHeader, list[Tensors]]:
    stored = read_container(path, CODE)
    header = parse_header(path, CodeHeader, stored.header)
    parts: dict[str, Tensors] = {_prefix(i): {} for i in range(len(header.parts))}
    for name, tensor in stored.tensors.items():
        number, slash, rest = name.rpartition("/")
        parts.get(number + slash, {})[rest] = tensor
    return header, list(parts.values())


def compressed(tensors: Tensors, latent_step: float | None) -> Tensors:
    """Only a rounded latent is worth it. Its whole numbers are split into planes of bytes, of which
    all but the first are nearly empty."""
    if latent_step is None:
        return tensors
    steps = (tensors["latent"] / latent_step).round().int().numpy()
    folded = (steps << 1 ^ steps >> 31).astype("<u4")  # 0, -1, 1, -2 and so on become 0, 1, 2, 3.
    arrays = {name: t.numpy() for name, t in tensors.items() if name != "around.values"}
    arrays["latent"] = folded.reshape(-1, 1).view(np.uint8).T
    result = {name: t for name, t in tensors.items() if name not in arrays}
    for name, array in arrays.items():
        deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # These have no longer repeats to find.
        data = bytearray(deflate.compress(array.tobytes()) + deflate.flush())
        result[name + _ZLIB] = torch.frombuffer(data, dtype=torch.uint8)
    return result


def expanded(tensors: Tensors, layout: Layout, latent_step: float | None) -> Tensors:
    """Undoes `compressed`. Raises ValueError if a tensor does not have its layout's size."""
    result = dict(tensors)
    for name, (shape, dtype) in layout.items():
        if latent_step is None or (stored := result.pop(name + _ZLIB, None)) is None:
            continue
        try:
            data = zlib.decompressobj().decompress(
                stored.numpy().tobytes(), math.prod(shape) * dtype.itemsize + 1
            )
        except (zlib.error, OverflowError) as error:
            raise ValueError(f"{name} cannot be expanded") from error
        if len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name} does not fit its header")
        if name == "latent":
            folded = np.frombuffer(data, np.uint8).reshape(4, -1).T.copy().view("<i4")
            result[name] = torch.from_numpy(folded >> 1 ^ -(folded & 1)).view(shape) * latent_step
        else:
            result[name] = torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
    return result


def _joined(parts: list[Tensors]) -> Tensors:
    return {_prefix(i) + name: t for i, part in enumerate(parts) for name, t in part.items()}


def _prefix(number: int) -> str:
    return f"{number}/" if number else ""
