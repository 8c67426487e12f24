"""Compiling a kernel, and starting it with as little Python as can be."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import triton
from torch import Tensor

from segtool.errors import SegtoolError, first_line
from segtool.ops.pauses import pause

NARROW_OFFSETS = (1 << 31) - (1 << 20)  # Leaves room for the masked lanes of the last block.


@dataclass(frozen=True)
class Launch:
    """Of kernels that take tensors, then a tuple named `size`, then constants."""

    grid: tuple[int, int, int]
    size: tuple[int, ...]
    constants: dict[str, Any]
    """They may include Triton's own `num_warps` and `num_stages`."""
    aligned: tuple[int, ...] = ()
    """The places in `size` that the compiler may take for multiples of 16."""
    raw: bool = True
    """Whether the kernel gets bfloat16 as int16, to round it as a GPU does when interpreted."""

    _ready: dict[tuple[Any, ...], tuple[Callable[..., None], tuple[Any, ...]]] = field(
        default_factory=dict
    )

    def __call__(self, kernel: Any, *tensors: Any, **constants: Any) -> None:
        """On the first tensor's device and its current stream.

        Triton's own call works out what to run each time, which takes most of a launch.
        """
        if not isinstance(kernel, triton.JITFunction):  # As under its interpreter.
            kernel[self.grid](*map(self._typed, tensors), self.size, **self.constants, **constants)
            return
        device = tensors[0].get_device()
        if device >= 0 and device != torch.cuda.current_device():
            with torch.cuda.device(device):
                self(kernel, *tensors, **constants)
            return
        addresses = [t if t is None else t.data_ptr() for t in tensors]
        kinds = [t if t is None else (t.dtype, t.data_ptr() % 16 == 0) for t in tensors]
        key = id(kernel), device, *kinds, *constants.values()
        if (ready := self._ready.get(key)) is None:
            ready = self._ready[key] = self._compile(kernel, tensors, self.constants | constants)
        ready[0](*addresses, *ready[1])

    def _compile(
        self, kernel: Any, tensors: tuple[Any, ...], constants: dict[str, Any]
    ) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """What starts the kernel, and its arguments after the tensors."""
        # Triton compiles again for each size that is 1 or a multiple of 16, and so for nearly every
        # picture. It is shown other sizes, except where a row's length allows wide loads.
        shown = tuple(16 if i in self.aligned else 3 for i in range(len(self.size)))
        shown = shown if max(self.size) < 1 << 31 else self.size
        try:
            with pause():
                arguments = *map(self._typed, tensors), shown
                start = kernel.warmup(*arguments, grid=(1,), **constants)[self.grid]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Its compilers and the driver have many kinds.
            raise SegtoolError(
                f"Triton cannot build segtool's CUDA kernels ({first_line(error)}). It needs a C "
                "compiler, Python's headers and a card that it knows; or use --device cpu"
            ) from error
        named = {"size": self.size, **constants}
        return start, tuple(named[name] for name in kernel.arg_names[len(tensors) :])

    def _typed(self, tensor: Tensor | None) -> Tensor | None:
        if self.raw and tensor is not None and tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16)
        return tensor
