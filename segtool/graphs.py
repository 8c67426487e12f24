"""Recording a GPU's work once, and replaying it with no Python between its kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import torch

Result = TypeVar("Result")

_BROKEN: list[torch.cuda.CUDAGraph] = []


class Graphs:
    """CUDA graphs that share their memory, so a replay may overwrite what another one gave.

    Random numbers must come from the device's default generator, which a replay reads anew.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._captured: list[torch.cuda.CUDAGraph] = []

    def close(self) -> None:
        """NCCL will not shut down while a graph holds one of its exchanges."""
        torch.cuda.synchronize(self._device)
        while self._captured:
            self._captured.pop().reset()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Work must first run once in here, as libraries set themselves up for each stream."""
        stream, usual = _stream(self._device), torch.cuda.current_stream(self._device)
        stream.wait_stream(usual)
        try:
            with torch.cuda.stream(stream):
                yield
        finally:
            usual.wait_stream(stream)

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """What replays `work`, and the tensors that each replay fills. Nothing has run yet.

        Raises RuntimeError for work that cannot be captured, such as any that waits for the GPU.
        """
        torch.cuda.empty_cache()  # A capture can neither use nor free what eager work has left.
        try:
            return self._capture(work)
        except RuntimeError:
            self._recover()
            raise

    def _recover(self) -> None:
        """After a capture breaks off, torch 2.11 takes it to be going on. Its allocators still
        point at the graph, and its generators are unusable until another capture has ended."""
        _BROKEN.append(self._captured.pop())
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(_stream(self._device).device.index, self._pool)
        self._pool = torch.cuda.graph_pool_handle()
        self._capture(lambda: torch.zeros(1, device=self._device))

    def _capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        self._captured.append(graph := torch.cuda.CUDAGraph())
        with self.rehearsal():
            with torch.inference_mode(False):  # Or a later capture could not reuse its state.
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()
        return graph.replay, result


def graphs_on(device: torch.device) -> Graphs | None:
    return Graphs(device) if device.type == "cuda" else None


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
