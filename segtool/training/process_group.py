"""The processes that train one model: just this one, unless torchrun started several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from segtool.errors import SegtoolError


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone reads and writes the run folder, and keeps the time."""
        return self.rank == 0

    def average_gradients(self, parameters: list[Tensor]) -> None:
        """In one exchange, which a graph can replay."""
        if self.size > 1:
            grads = [p.grad for p in parameters if p.grad is not None]
            joint = self.mean(torch.cat([grad.flatten() for grad in grads]))
            parts = joint.split([grad.numel() for grad in grads])
            torch._foreach_copy_(grads, [*map(Tensor.view_as, parts, grads)])

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
            values /= self.size
        return values

    def largest(self, *values: float) -> list[float]:
        """Goes by the CPU, so that it never waits for a GPU."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def share(self, data: bytes) -> bytes:
        """The leader's `data`."""
        if self.size == 1:
            return data
        (length,) = self.largest(len(data) if self.leads else 0)
        if not length:
            return b""
        buffer = bytearray(data if self.leads else int(length))
        distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)

    @contextmanager
    def together(self) -> Iterator[None]:
        """If one process fails in here, all do, and none is left waiting for it."""
        try:
            yield
        except SegtoolError:
            self.largest(1)
            raise
        if self.largest(0)[0]:
            raise SegtoolError("stopped, as another process of this run failed")


@contextmanager
def join_group(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup()
        return
    nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
