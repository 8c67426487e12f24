"""Recording a GPU's work once, and replaying it with no Python between its kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

import torch

Result = TypeVar("Result")


class Graphs:
    """CUDA graphs that share their memory, so a replay may overwrite what another one gave."""

    def __init__(self, device: torch.device, generator: torch.Generator | None = None) -> None:
        """Random numbers must come from `generator`, which may be seeded before each replay."""
        self._device, self._generator = device, generator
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
        try:
            return self._capture(work)
        except RuntimeError:
            # A capture that breaks off leaves torch's generators unusable until another one ends.
            self._pool = torch.cuda.graph_pool_handle()
            self._capture(lambda: torch.zeros(1, device=self._device))
            self._pool = torch.cuda.graph_pool_handle()
            raise

    def _capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        self._captured.append(graph := torch.cuda.CUDAGraph())
        torch.cuda.empty_cache()  # A capture can neither use nor free what eager work has left.
        with self.rehearsal():
            with torch.inference_mode(False):  # Or a later capture could not reuse its state.
                if self._generator is not None:
                    graph.register_generator_state(self._generator)
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()
        return graph.replay, result


def graphs_on(device: torch.device, generator: torch.Generator | None = None) -> Graphs | None:
    return Graphs(device, generator) if device.type == "cuda" else None


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
