"""The optimiser's step: the reference's many small kernels, on streams that run side by side."""

from functools import cache

import torch
from torch import Tensor

from segtool.ops.arguments import Moments, Rates
from segtool.ops.reference import soap as reference

_STREAMS = 12


def soap_step(
    parameters: list[Tensor], grads: list[Tensor], moments: list[Moments], rates: Rates
) -> None:
    """Each filter that has bases takes the next stream, and all the rest stay on this one."""
    everything = [*zip(parameters, grads, moments, strict=True)]
    rotated = [each for each in everything if each[2].bases and each[0].is_cuda]
    streams = _streams(parameters[0].device)[: len(rotated)] if rotated else []
    for number, stream in enumerate(streams):
        stream.wait_stream(torch.cuda.current_stream(stream.device))
        with torch.cuda.stream(stream):
            _step(rotated[number::_STREAMS], rates)
    _step([each for each in everything if not (each[2].bases and streams)], rates)
    for stream in streams:
        torch.cuda.current_stream(stream.device).wait_stream(stream)


def _step(group: list[tuple[Tensor, Tensor, Moments]], rates: Rates) -> None:
    if group:
        parameters, grads, moments = map(list, zip(*group, strict=True))
        reference.soap_step(parameters, grads, moments, rates)


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]
