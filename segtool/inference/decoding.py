"""Turning codes of either kind back into pictures, each with the model that made it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from segtool.codec.plane import PlaneCoder
from segtool.devices import CPU, require_memory
from segtool.errors import SegtoolError, UsageError
from segtool.images.description import one_plane, stripped
from segtool.images.formats.suffixes import chosen_suffix, require_format
from segtool.images.formats.write import write_image
from segtool.images.picture import Picture
from segtool.images.series import Series
from segtool.inference.codes import Codec
from segtool.inference.jobs import Job
from segtool.inference.pipeline import Turns
from segtool.inference.predictor import Predictor
from segtool.model.network import Network
from segtool.storage.code_file import read_code
from segtool.storage.kinds import STREAM, kind_of
from segtool.storage.model_file import builtin_with, copy_name, fingerprint, load
from segtool.storage.stream_file import StreamFile
from segtool.tables import Line
from segtool.tasks.head import Options, Shown


@dataclass(frozen=True)
class Decoding:
    input: Path
    output: Path
    width: int
    height: int
    planes: int
    model_ms: float | None
    """Only of a codec."""


class Decoder:
    report, endings = Decoding, ()

    def __init__(
        self,
        model: Path | None,
        options: Options,
        plane: int | None,
        machine: tuple[torch.device, str],
    ) -> None:
        """A `plane` is numbered from 1. `machine` is the device and the precision."""
        self._options, self._plane, (self._device, self._precision) = options, plane, machine
        self._given, self._suffix = load(model) if model else None, chosen_suffix(options.format)
        self._coders: dict[str, PlaneCoder] = {}

    def suffix(self, source: Path) -> str:
        try:
            return self._suffix or StreamFile(source).header.suffix
        except SegtoolError:  # It is of the other kind, or its job will say what is wrong.
            return ".tif"

    def check(self, output: Path) -> None:
        require_format(output, self._options.format, self._options.quality)

    def show(self, reports: list[Decoding], out: Path) -> Shown:
        r = reports[0]
        size = f"{r.width}x{r.height}" + f", {r.planes:,} planes" * (r.planes > 1)
        yield Line(
            f"Wrote {len(reports):,} pictures to {out}"
            if reports[1:]
            else f"Wrote {r.output} ({size})"
        )

    def coder_for(self, source: Path) -> PlaneCoder:
        return self._coder_of(StreamFile(source))

    def decode(self, job: Job, watching: AbstractContextManager[Any] | None = None) -> Decoding:
        if kind_of(job.source) != STREAM:
            return self._decode_latent(job)
        file, times = StreamFile(job.source), list[float]()
        coder, every = self._coder_of(file), file.header.series
        planes = [*enumerate(series for series in every for _ in range(series.planes))]
        if self._plane is not None:
            if self._plane > len(planes):
                raise SegtoolError(
                    f"{job.source} has no plane {self._plane}: its last is {len(planes)}"
                )
            every = [one_plane(planes[self._plane - 1][1], every[0])] if planes[1:] else every
            planes = [planes[self._plane - 1]]
        for series in every:
            require_memory(CPU, 3 * series.plane_bytes, f"a plane of {job.source}")

        def decoded(number: int, series: Series) -> Picture:
            try:
                picture, milliseconds = Turns(self._device).timed(
                    coder.decode, file.plane(number), series
                )
            except ValueError as error:
                raise SegtoolError(
                    f"{job.source} is damaged: plane {number + 1} does not decode"
                ) from error
            times.append(milliseconds)
            return picture

        pictures: Iterator[Picture] = (decoded(*plane) for plane in planes)
        every = [*map(stripped, every)] if self._options.strip else every
        with watching or nullcontext():
            write_image(job.output, every, pictures, self._options.quality)
        return Decoding(
            job.source, job.output, every[0].width, every[0].height, len(planes), sum(times)
        )

    def _decode_latent(self, job: Job) -> Decoding:
        if self._given is None or self._given.architecture.odds:
            model = read_code(job.source)[0].model[:12]
            raise SegtoolError(
                f"{job.source} holds a latent: give --model, with the model {model} that made it"
            )
        if self._plane is not None:
            raise UsageError(f"--plane is for a codec's files, and {job.source} holds a latent")
        series = self._codec.decode(job)
        return Decoding(job.source, job.output, series.width, series.height, series.planes, None)

    @cached_property
    def _codec(self) -> Codec:
        assert self._given is not None
        return Predictor(
            self._given.to(self._device), self._options, None, self._precision, "decode"
        ).codec

    def _coder_of(self, file: StreamFile) -> PlaneCoder:
        if file.model not in self._coders:
            network = self._model_of(file).to(self._device)
            self._coders[file.model] = PlaneCoder(network, self._precision)
        return self._coders[file.model]

    def _model_of(self, file: StreamFile) -> Network:
        beside = file.path.with_name(copy_name(file.model))
        found = self._given or (beside if beside.exists() else builtin_with(file.model))
        if found is None:
            raise SegtoolError(
                f"{file.path} needs {beside.name}, which `encode` wrote beside it: put that back, "
                "or give --model. If it was made by a newer segtool, upgrade"
            )
        network = found if isinstance(found, Network) else load(found)
        if not (own := fingerprint(network)).startswith(file.model):
            raise SegtoolError(
                f"{file.path} was encoded by another model: {file.model}, not {own[:12]}"
            )
        return network
