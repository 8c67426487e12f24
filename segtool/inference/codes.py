"""The two halves of a model on their own, with the code between them in a file."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from segtool.config.architecture import Architecture
from segtool.config.steps import Block
from segtool.devices import CPU, require_memory
from segtool.errors import SegtoolError
from segtool.files import destination
from segtool.images.description import stripped
from segtool.images.formats.read import ImageFile
from segtool.images.formats.write import write_image
from segtool.images.picture import Picture, stored_as
from segtool.images.series import Series
from segtool.images.values.conversion import Conversion
from segtool.inference.jobs import Job
from segtool.inference.pipeline import Turns, read_planes
from segtool.inference.tiles import Tile, TiledRunner
from segtool.model.network import Code
from segtool.model.runner import Runner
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
from segtool.tables import dimensions, plain, quantity, table
from segtool.tasks.head import Head, Plane, Shown


@dataclass(frozen=True)
class Encoding:
    input: Path
    output: Path
    latent_shape: tuple[int, ...]
    bytes: int
    bits_per_pixel: dict[str, float]
    """Of the latent, the switches and the whole file."""


class Codec:
    report, endings = Encoding, ()

    def __init__(
        self,
        tiled: TiledRunner,
        head: Head,
        conversions: Callable[[ImageFile], list[Conversion]],
        turns: Turns,
        workers: int,
    ) -> None:
        self._tiled, self._head, self._conversions = tiled, head, conversions
        self._turns, self._workers = turns, workers
        self._network, self._arch = tiled.network, tiled.network.architecture
        self._pools = _pools(self._arch)
        if not self._arch.has_code:
            raise SegtoolError(
                "this model has skip connections that go around its latent, so it has no code: "
                "use `segtool reconstruct`"
            )

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._network)

    def suffix(self, source: Path) -> str:
        return ".safetensors"

    def check(self, output: Path) -> None:
        """A code may have any name."""

    def show(self, reports: list[Encoding], out: Path) -> Shown:
        rows = table("wrote", "size", "latent shape", "bits per pixel: latent", "switches", "file")
        for report in reports:
            sizes = quantity(report.bytes, "B"), dimensions(report.latent_shape)
            rates = (f"{rate:.1f}" for rate in report.bits_per_pixel.values())
            rows.add_row(plain(report.output), *sizes, *rates)
        yield rows

    def bits_per_pixel(self, file: ImageFile) -> float:
        """Of the latent and the switches. Compressed ones take an encoding to tell."""
        conversions = self._conversions(file)
        size, planes = 0, read_planes(file, conversions, self._workers)
        for series, conversion in zip(file.series, conversions, strict=True):
            one = series.model_copy(update={"planes": 1})
            part = Part.model_construct(series=one, conversion=conversion)
            if (step := self._arch.latent_step) is None:
                layout = _layout(self._arch, part).items()
                sizes = {name: math.prod(shape) * kind.itemsize for name, (shape, kind) in layout}
                size += series.planes * sum(_coded_bytes([*sizes.items()]).values())
                continue
            for plane in islice(planes, series.planes):
                tensors = self._turns.timed(self._encode_part, part, iter([plane]))[0]
                size += sum(_coded_bytes(_sizes([compressed(tensors, step)])).values())
        return 8 * size / _pixels(file)

    def encode(self, job: Job, latent_only: bool = False) -> Encoding:
        file = ImageFile(job.source)
        pairs = zip(
            file.described(self._head.options.strip),
            conversions := self._conversions(file),
            strict=True,
        )
        header = CodeHeader(
            model=self._fingerprint, parts=[Part(series=s, conversion=c) for s, c in pairs]
        )
        layouts = [_layout(self._arch, part) for part in header.parts]
        size = sum(math.prod(shape) * t.itemsize for each in layouts for shape, t in each.values())
        require_memory(CPU, 3 * size, f"the code of {job.source}")
        planes = read_planes(file, conversions, self._workers)
        parts = [self._encode_part(part, planes) for part in header.parts]
        latent_shape = tuple(parts[0]["latent"].shape)
        if latent_only:
            parts = [{"latent": part["latent"]} for part in parts]
        else:
            parts = [compressed(part, self._arch.latent_step) for part in parts]
        (write_latent if latent_only else write_code)(job.output, header, parts)
        size = destination(job.output).stat().st_size
        sizes = _coded_bytes(_sizes(parts)) | {"file": size}
        rates = {name: 8 * count / _pixels(file) for name, count in sizes.items()}
        return Encoding(job.source, job.output, latent_shape, size, rates)

    def decode(self, job: Job) -> Series:
        header, parts = read_code(job.source)
        if header.model != self._fingerprint:
            raise SegtoolError(
                f"{job.source} was encoded by another model: {header.model[:12]}, "
                f"not {self._fingerprint[:12]}"
            )
        try:
            parts = [*map(partial(_checked, self._arch), header.parts, parts)]
        except ValueError as error:
            raise SegtoolError(f"{job.source} is damaged: {error}") from error
        results = [part.conversion.describe(part.series) for part in header.parts]
        results = [*map(stripped, results)] if self._head.options.strip else results
        planes = (
            plane
            for pair in zip(header.parts, parts, strict=True)
            for plane in self._decode_part(*pair)
        )
        write_image(job.output, results, planes, self._head.options.quality)
        return results[0]

    @torch.inference_mode()
    def _encode_part(self, part: Part, planes: Iterator[Plane]) -> Tensors:
        layout, conversion = _layout(self._arch, part), part.conversion
        around, masked = [], False
        tensors = {name: torch.zeros(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}
        for plane, given in zip(range(part.series.planes), planes, strict=False):
            picture, pixels, first = given.picture, given.pixels, plane * len(conversion.passes)
            runner = self._tiled.coder(picture.size)
            for tile, number, trip in self._tiled.tiles(given):
                code = runner.encode(self._tiled.input(given, tile, trip))
                self._store(tensors, first + number, tile, code)
            outside = conversion.beyond(pixels)
            if picture.hidden is not None:
                outside |= picture.hidden
                pixels = np.where(picture.hidden, picture.pixels, pixels)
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
        deepest = tile.pooled(len(self._arch.encoder))
        tensors["latent"][row, :, *deepest.kept] = code.latent[0, :, *deepest.kept_within_seen]
        for (name, block), bridge in zip(self._pools.items(), code.bridges, strict=True):
            if bridge.switches is not None:
                part, packed = tile.pooled(block.level + 1), bridge.switches.in_layout(1).packed
                tensors[name][row, *part.kept] = packed[0, *part.kept_within_seen]

    def _decode_part(self, part: Part, tensors: Tensors) -> Iterator[Picture]:
        series, conversion, used = part.series, part.conversion, 0
        for plane in range(series.planes):
            # All that rendering needs of the source: what went around the network.
            stored, outside = _blank(part), np.zeros((*series.size, series.channels), bool)
            if "around.where" in tensors:
                outside = _unpacked(tensors["around.where"][plane], stored.shape)
                count = int(outside.sum())
                stored[outside] = tensors["around.values"][used : used + count].numpy()
                used += count
            mask = _unpacked(tensors["mask"][plane], series.size) if "mask" in tensors else None
            picture, pixels = Picture(stored, None, mask, series.nodata), stored
            if picture.missing is not None:
                pixels = np.where(picture.missing, _blank(part), stored)
            run = partial(
                self._decode_tile,
                self._tiled.coder(series.size),
                tensors,
                plane * len(conversion.passes),
            )
            given = Plane(picture, pixels, series, conversion, is_decoded=True)
            outputs = partial(self._tiled.outputs, given, run=run)
            result = self._turns.timed(self._head.result, given, outputs)[0]
            alpha = tensors["alpha"][plane].numpy() if series.alpha else None
            if alpha is not None and (result.pixels.shape, result.pixels.dtype) == (
                stored.shape,
                stored.dtype,
            ):
                np.copyto(result.pixels, stored, where=outside & (alpha <= 0)[..., None])
            yield replace(result, alpha=alpha)

    def _decode_tile(
        self, runner: Runner, tensors: Tensors, first: int, tile: Tile, number: int
    ) -> Tensor:
        row, device, bridges = slice(first + number, first + number + 1), self._network.device, []
        for name, block in self._pools.items():
            level, switches = block.level, None
            g = halving(*tile.pooled(level).size if level else self._arch.working_size(*tile.size))
            if name in tensors:
                packed = tensors[name][row, *tile.pooled(level + 1).seen].contiguous().to(device)
                switches = Switches(packed, g, (1, block.outputs, g.out_height, g.out_width))
            bridges.append(Bridge((g.height, g.width), switches))
        latent = tensors["latent"][row, :, *tile.pooled(len(self._arch.encoder)).seen]
        return runner.decode(Code(latent.to(device), bridges, tile.size))


def _pools(arch: Architecture) -> dict[str, Block]:
    """By the name that each one's switches have, if it leaves any."""
    return {f"switches.{number}": block for number, block in enumerate(arch.pools, 1)}


def _pixels(file: ImageFile) -> int:
    return sum(s.planes * s.height * s.width for s in file.series)


def _sizes(parts: list[Tensors]) -> list[tuple[str, int]]:
    return [(name, tensor.nbytes) for part in parts for name, tensor in part.items()]


def _coded_bytes(sizes: list[tuple[str, int]]) -> dict[str, int]:
    kinds = "latent", "switches"
    return {kind: sum(size for name, size in sizes if name.startswith(kind)) for kind in kinds}


def _layout(arch: Architecture, part: Part) -> Layout:
    """Of the tensors whose size follows from the header."""
    series, rows = part.series, part.series.planes * len(part.conversion.passes)

    def pooled(level: int) -> tuple[int, int]:
        return -(-series.height >> level), -(-series.width >> level)

    def bits(channels: int) -> tuple[tuple[int, int], torch.dtype]:
        return (series.planes, -(-series.height * series.width * channels // 8)), torch.uint8

    layout: Layout = {"around.where": bits(series.channels), "mask": bits(1)}
    layout["latent"] = (rows, arch.latent_channels, *pooled(len(arch.encoder))), torch.float32
    for name, block in _pools(arch).items():
        if "max_pool" in block.steps:
            layout[name] = (rows, *pooled(block.level + 1), -(-block.outputs // 4)), torch.uint8
    if series.alpha:
        layout["alpha"] = (series.planes, *series.size), getattr(torch, series.dtype)
    return layout


def _checked(arch: Architecture, part: Part, tensors: Tensors) -> Tensors:
    """Expanded, and known to be what the header and the model call for."""
    layout = _layout(arch, part)
    tensors = expanded(tensors, layout, arch.latent_step)
    for optional in {"mask", "around.where"} - tensors.keys():
        del layout[optional]
    found = {name: (tuple(t.shape), t.dtype) for name, t in tensors.items()}
    if "around.where" in layout and found["around.where"] == layout["around.where"]:
        count = int(np.unpackbits(tensors["around.where"].numpy()).sum())
        layout["around.values"] = (count,), getattr(torch, part.series.dtype)
    widths = {(s.stop - s.start, r.stop - r.start) for s, r in part.conversion.passes}
    if found != layout or not widths <= {
        (1, 1),
        (arch.channels, arch.output_channels),
        (1, arch.output_channels),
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
