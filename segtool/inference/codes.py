"""The two halves of a model on their own, with the code between them in a file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from segtool.config.architecture import Architecture
from segtool.devices import CPU, require_memory
from segtool.errors import SegtoolError
from segtool.files import destination
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image
from segtool.images.picture import Picture, stored_as
from segtool.images.series import Series
from segtool.images.values.conversion import Pass
from segtool.images.values.tensors import entered, sent
from segtool.inference.jobs import Job
from segtool.inference.pipeline import read_planes
from segtool.inference.predictor import Predictor
from segtool.inference.tiles import Tile
from segtool.model.network import Code
from segtool.model.stock import Bridge
from segtool.ops import Switches
from segtool.ops.geometry import halving
from segtool.storage.code_file import (
    CodeHeader,
    Layout,
    Part,
    Tensors,
    compressed,
    expanded,
    read_code,
    write_code,
    write_latent,
)
from segtool.storage.model_file import fingerprint


@dataclass(frozen=True)
class Encoding:
    input: Path
    output: Path
    latent_shape: tuple[int, ...]
    bytes: int
    bits_per_pixel: dict[str, float]
    """Of the latent, the switches and the whole file."""


class Codec:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._network = predictor, predictor.network
        self._shape = self._network.config.model
        if not self._shape.has_code:
            raise SegtoolError(
                "this model has skip connections that go around its latent, so it has no code: "
                "use `segtool reconstruct`"
            )

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._network)

    def bits_per_pixel(self, file: ImageFile) -> float:
        """Of the latent and the switches. Compressed ones take an encoding to tell."""
        size, pictures = 0, map(file.read, range(len(file)))
        for series, conversion in zip(file.series, self._predictor.conversions(file), strict=True):
            one = series.model_copy(update={"planes": 1})
            part = Part.model_construct(series=one, conversion=conversion)
            if (step := self._shape.latent_step) is None:
                layout = _layout(self._shape, part).items()
                sizes = {name: math.prod(shape) * kind.itemsize for name, (shape, kind) in layout}
                size += series.planes * sum(_coded_bytes([*sizes.items()]).values())
                continue
            for picture in islice(pictures, series.planes):
                tensors = self._predictor.turns.timed(self._encode_part, part, iter([picture]))[0]
                size += sum(_coded_bytes(_sizes([compressed(tensors, step)])).values())
        return 8 * size / _pixels(file)

    def encode(self, job: Job, latent_only: bool = False) -> Encoding:
        file = ImageFile(job.source)
        pairs = zip(file.with_exif(), self._predictor.conversions(file), strict=True)
        header = CodeHeader(
            model=self._fingerprint, parts=[Part(series=s, conversion=c) for s, c in pairs]
        )
        layouts = [_layout(self._shape, part) for part in header.parts]
        size = sum(math.prod(shape) * t.itemsize for each in layouts for shape, t in each.values())
        require_memory(CPU, 3 * size, f"the code of {job.source}")
        pictures = read_planes(file, self._predictor.workers)
        parts = [self._encode_part(part, pictures) for part in header.parts]
        latent_shape = tuple(parts[0]["latent"].shape)
        if latent_only:
            write_latent(
                job.output, header, parts := [{"latent": part["latent"]} for part in parts]
            )
        else:
            write_code(
                job.output,
                header,
                parts := [compressed(part, self._shape.latent_step) for part in parts],
            )
        size = destination(job.output).stat().st_size
        sizes = _coded_bytes(_sizes(parts)) | {"file": size}
        rates = {name: 8 * count / _pixels(file) for name, count in sizes.items()}
        return Encoding(job.source, job.output, latent_shape, size, rates)

    def decode(self, job: Job, quality: int | None = None) -> Series:
        header, parts = read_code(job.source)
        if header.model != self._fingerprint:
            raise SegtoolError(
                f"{job.source} was encoded by another model: {header.model[:12]}, "
                f"not {self._fingerprint[:12]}"
            )
        try:
            pairs = [
                (part, _checked(self._shape, part, t))
                for part, t in zip(header.parts, parts, strict=True)
            ]
        except ValueError as error:
            raise SegtoolError(f"{job.source} is damaged: {error}") from error
        results = [part.conversion.describe(part.series) for part in header.parts]
        planes = (plane for pair in pairs for plane in self._decode_part(*pair))
        write_image(job.output, results, planes, quality)
        return results[0]

    @torch.inference_mode()
    def _encode_part(self, part: Part, pictures: Iterator[Picture]) -> Tensors:
        layout, conversion = _layout(self._shape, part), part.conversion
        around, masked = [], False
        tensors = {name: torch.zeros(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}
        for plane, picture in zip(range(part.series.planes), pictures, strict=False):
            pixels = picture.filled()
            for tile in self._predictor.tiles(picture.size):
                seen = sent(pixels[tile.seen], self._network.device)
                for row, trip in enumerate(conversion.passes, plane * len(conversion.passes)):
                    x = self._predictor.filling(entered(conversion, seen, trip.source))
                    self._store(tensors, row, tile, self._predictor.runner.encode(x))
            outside = conversion.beyond(pixels)
            if picture.missing is not None:
                outside |= picture.missing
                pixels = np.where(picture.missing, picture.pixels, pixels)
            around.append(pixels[outside])
            tensors["around.where"][plane] = torch.from_numpy(np.packbits(outside))
            if picture.alpha is not None:
                tensors["alpha"][plane] = torch.from_numpy(picture.alpha.copy())
            mask = np.ones(picture.size, bool) if picture.mask is None else picture.mask
            tensors["mask"][plane] = torch.from_numpy(np.packbits(mask))
            masked |= picture.mask is not None
        if not masked:
            del tensors["mask"]
        if (values := np.concatenate(around)).size:
            return tensors | {"around.values": torch.from_numpy(values)}
        del tensors["around.where"]
        return tensors

    def _store(self, tensors: Tensors, row: int, tile: Tile, code: Code) -> None:
        deepest = tile.pooled(depth := len(self._shape.encoder))
        tensors["latent"][row, :, *deepest.kept] = code.latent[0, :, *deepest.kept_within_seen]
        for number, bridge in enumerate(code.bridges):
            if bridge.switches is not None:
                part, packed = tile.pooled(number % depth + 1), bridge.switches.in_layout(1).packed
                tensors[f"switches.{number + 1}"][row, *part.kept] = packed[
                    0, *part.kept_within_seen
                ]

    def _decode_part(self, part: Part, tensors: Tensors) -> Iterator[Picture]:
        series, conversion, used = part.series, part.conversion, 0
        for plane in range(series.planes):
            # All that rendering needs of the source: what went around the network.
            pixels = _blank(part)
            if "around.where" in tensors:
                outside = _unpacked(tensors["around.where"][plane], pixels.shape)
                count = int(outside.sum())
                pixels[outside] = tensors["around.values"][used : used + count].numpy()
                used += count
            alpha = tensors["alpha"][plane].numpy() if series.alpha else None
            mask = _unpacked(tensors["mask"][plane], series.size) if "mask" in tensors else None
            picture = Picture(pixels, alpha, mask, series.nodata)
            if picture.missing is not None:
                pixels = np.where(picture.missing, _blank(part), pixels)
            run = partial(self._decode_tile, tensors, plane * len(conversion.passes))
            yield self._predictor.render(picture, pixels, conversion, series, run)

    def _decode_tile(
        self, tensors: Tensors, first: int, number: int, _: Pass, tile: Tile, __: Tensor
    ) -> Tensor:
        row, device, bridges = slice(first + number, first + number + 1), self._network.device, []
        depth = len(self._shape.encoder)
        for stage, widths in enumerate(self._shape.encoder * self._shape.rounds):
            level = stage % depth
            size = tile.pooled(level).size if level else self._shape.working_size(*tile.size)
            g, switches = halving(*size), None
            if self._shape.pooling == "max":
                packed = tensors[f"switches.{stage + 1}"][row, *tile.pooled(level + 1).seen]
                shape = 1, widths[-1], g.out_height, g.out_width
                switches = Switches(packed.contiguous().to(device), g, shape)
            bridges.append(Bridge((g.height, g.width), switches))
        latent = tensors["latent"][row, :, *tile.pooled(depth).seen]
        return self._predictor.runner.decode(Code(latent.to(device), bridges, tile.size))


def code_rate(predictor: Predictor, file: ImageFile) -> float | None:
    """The bits per pixel behind a reconstruction. None for a model that makes none from a code."""
    codes = predictor.task.faithful and predictor.network.config.model.has_code
    return Codec(predictor).bits_per_pixel(file) if codes else None


def _pixels(file: ImageFile) -> int:
    return sum(s.planes * s.height * s.width for s in file.series)


def _sizes(parts: list[Tensors]) -> list[tuple[str, int]]:
    return [(name, tensor.nbytes) for part in parts for name, tensor in part.items()]


def _coded_bytes(sizes: list[tuple[str, int]]) -> dict[str, int]:
    kinds = "latent", "switches"
    return {kind: sum(size for name, size in sizes if name.startswith(kind)) for kind in kinds}


def _layout(shape: Architecture, part: Part) -> Layout:
    """Of the tensors whose size follows from the header."""
    series, rows = part.series, part.series.planes * len(part.conversion.passes)

    def pooled(level: int) -> tuple[int, int]:
        return -(-series.height >> level), -(-series.width >> level)

    def bits(channels: int) -> tuple[tuple[int, int], torch.dtype]:
        return (series.planes, -(-series.height * series.width * channels // 8)), torch.uint8

    layout: Layout = {"around.where": bits(series.channels), "mask": bits(1)}
    layout["latent"] = (rows, shape.latent_channels, *pooled(len(shape.encoder))), torch.float32
    for stage, widths in enumerate(shape.encoder * shape.rounds * (shape.pooling == "max")):
        size = pooled(stage % len(shape.encoder) + 1)
        layout[f"switches.{stage + 1}"] = (rows, *size, -(-widths[-1] // 4)), torch.uint8
    if series.alpha:
        layout["alpha"] = (series.planes, *series.size), getattr(torch, series.dtype)
    return layout


def _checked(shape: Architecture, part: Part, tensors: Tensors) -> Tensors:
    """Expanded, and known to be what the header and the model call for."""
    layout = _layout(shape, part)
    tensors = expanded(tensors, layout, shape.latent_step)
    for optional in {"mask", "around.where"} - tensors.keys():
        del layout[optional]
    found = {name: (tuple(t.shape), t.dtype) for name, t in tensors.items()}
    if "around.where" in layout and found["around.where"] == layout["around.where"]:
        count = int(np.unpackbits(tensors["around.where"].numpy()).sum())
        layout["around.values"] = (count,), getattr(torch, part.series.dtype)
    widths = {(s.stop - s.start, r.stop - r.start) for s, r in part.conversion.passes}
    if found != layout or not widths <= {
        (1, 1),
        (shape.channels, shape.output_channels),
        (1, shape.output_channels),
    }:
        raise ValueError("its tensors do not fit its header")
    return tensors


def _blank(part: Part) -> np.ndarray:
    """Values that are in range, and are not no-data."""
    series = part.series
    pixels = np.empty((*series.size, series.channels), series.dtype)
    for source, _ in part.conversion.passes:
        inside = stored_as(np.linspace(*source.range, 5), pixels.dtype)
        source.of(pixels)[...] = inside[np.argmax(inside != series.nodata)]
    return pixels


def _unpacked(bits: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    return np.unpackbits(bits.numpy(), count=math.prod(shape)).reshape(shape).view(bool)
