"""A trained model at work on whole files."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from segtool.config.aim import Aim
from segtool.cores import on_free_cores
from segtool.errors import UsageError
from segtool.images.formats.read import ImageFile
from segtool.images.values.conversion import Conversion
from segtool.inference.codes import Codec
from segtool.inference.compression import Compressor, FileCoding
from segtool.inference.jobs import Job
from segtool.inference.pipeline import Turns, ahead, overlaps, read_planes, workers_for
from segtool.inference.tiles import TiledRunner
from segtool.model.network import Network
from segtool.tasks import task_of
from segtool.tasks.head import Options, Output, Plane, Predicted
from segtool.tasks.rates import Rates

Noise = Callable[[tuple[int, ...]], np.ndarray]
"""Makes what is added to a plane of that shape."""


class Predictor:
    def __init__(
        self,
        network: Network,
        options: Options = Options(),  # noqa: B008
        tile: int | None = None,
        precision: str = "auto",
        command: str = "",
    ) -> None:
        """Refuses a model that is of no use for the `command`."""
        task, self.network = task_of(network.config), network
        if command in task.head.refusals:
            raise UsageError(task.head.refusals[command])
        self.head, self._fitting = task.head(network.config, options), task.fitting(network.config)
        self._tiled, self._turns = TiledRunner(network, tile, precision), Turns(network.device)
        self.workers, self.compressor = workers_for(network.device), None
        options.aim.check()
        if network.architecture.odds:
            self.workers, self.compressor = 1, Compressor(network, options, precision)
        elif options.aim != Aim():
            raise UsageError("--psnr and --max-error need a codec, such as --model builtin:compact")

    @property
    def layers(self) -> nn.Module:
        """What to time."""
        return self.compressor.coder if self.compressor else self.network

    @property
    def codec(self) -> Codec:
        return Codec(self._tiled, self.head, self.conversions, self._turns, self.workers)

    def conversions(self, file: ImageFile) -> list[Conversion]:
        if self.head.options.channel_given:
            self._fitting.require_channel(file)
        return [self._fitting.conversion(file, series) for series in file.series]

    @contextmanager
    def predicted(
        self,
        file: ImageFile,
        noise: Noise | None = None,
        rated: bool = False,
        output: Path | None = None,
    ) -> Iterator[Predicted]:
        """If it is `rated`, it has the size of the code behind its results, where there is one."""
        conversions = self.head.conversions(file, self.conversions(file), output)
        if self.compressor:
            yield self._round_trip(FileCoding(self.compressor, file), file, conversions)
            return
        coded = self.network.architecture.has_code

        def watched(plane: Plane, smaller: int = 1) -> Iterator[Output]:
            for output in self._tiled.at(smaller).outputs(plane):
                yield output
                fit_threads()

        def planes() -> Iterator[tuple[Plane, Any, float]]:
            for plane in read_planes(file, conversions, self.workers):
                plane = plane._replace(noise=noise(plane.pixels.shape)) if noise else plane
                yield plane, *self._turns.timed(self.head.result, plane, partial(watched, plane))

        with (
            on_free_cores(self.network.device) as fit_threads,
            closing(ahead(planes(), overlaps(file, self.workers))) as coming,
        ):
            is_rated = rated and coded and self.head.faithful
            bits = self.codec.bits_per_pixel(file) if is_rated else None
            rates = partial(Rates, bits, {})
            yield Predicted(
                file, conversions, coming, rates, self.network.device, self._turns.timed
            )

    def _round_trip(
        self, coding: FileCoding, file: ImageFile, conversions: list[Conversion]
    ) -> Predicted:
        def planes() -> Iterator[tuple[Plane, Any, float]]:
            each = (
                pair
                for pair in zip(file.series, conversions, strict=True)
                for _ in range(pair[0].planes)
            )
            for (picture, coded, milliseconds), pair in zip(coding.planes(), each, strict=True):
                yield Plane(picture, picture.pixels, *pair), coded.picture, milliseconds

        return Predicted(
            file, conversions, planes(), coding.rates, self.network.device, self._turns.timed
        )

    def write(self, job: Job, watching: AbstractContextManager[Any] | None = None) -> Any:
        """Gives the head's report. The model's passes over the file happen inside `watching`."""
        with (
            self.predicted(ImageFile(job.source), rated=True, output=job.output) as predicted,
            watching or nullcontext(),
        ):
            return self.head.write(predicted, job.output, job.extras)
