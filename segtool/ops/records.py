"""One record for each op. Dispatch, first-use checks, tests and benchmarks all read these."""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from segtool.errors import SegtoolError
from segtool.ops.geometry import DTYPES

SINGLE, HALVES = (torch.float32,), (torch.float16, torch.bfloat16)
BACKENDS = {"cpu": "cpu", "cuda": "cuda"}
"""For each type of device, the folder that holds its kernels."""
if sys.platform == "win32" and not find_spec("triton"):  # Torch brings none there.
    del BACKENDS["cuda"]
SUPPORT = dict(BACKENDS)
"""And the backend whose limits it keeps to. Tests change both, to stand in for another device."""
WINDOWS = {"2x2/2": (2, 2, 0), "3x3/2": (3, 2, 1)}
"""For samples: the kernel, stride and padding that have kernels of their own."""


class Backend(NamedTuple):
    dtypes: tuple[torch.dtype, ...]
    oldest_gpu: int = 0
    """The major compute capability that it needs."""

    def supports(self, dtype: torch.dtype, device: torch.device) -> bool:
        if dtype not in self.dtypes:
            return False
        limited = self.oldest_gpu and device.type == "cuda"
        return not limited or torch.cuda.get_device_properties(device).major >= self.oldest_gpu


class Sample(NamedTuple):
    """One use of an op, and the same in stock torch."""

    name: str
    x: Tensor
    ours: Callable[[Tensor], Tensor]
    stock: Callable[[Tensor], Tensor]
    switch_bytes: int = 0
    index_bytes: int = 0


class Op(NamedTuple):
    launchers: tuple[str, ...]
    """Functions of the op's file in `reference/`, and of that in each backend's folder."""
    samples: Callable[[Tensor], Iterable[Sample]] = lambda picture: ()
    backends: Mapping[str, Backend] = dict.fromkeys(BACKENDS, Backend(DTYPES))
    """Where none supports its tensors, an op is composed of the library's calls."""
    multiplies: Mapping[str, Callable[..., int]] = {}
    """Of its functions in `torch.ops.segtool`. Any other makes one pass over its tensors."""
    pools: bool = False
    """Whether its launchers slide a window. `bench ops` times those."""
    checked: bool = True
    """Whether a GPU's kernels meet the reference before their first use."""


OPS: dict[str, Op] = {}
"""By the name of its file."""


class Launchers:
    """Those of one backend, by name. Each is loaded when it is first asked for."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __getattr__(self, name: str) -> Callable[..., None]:
        file = next((file for file, op in OPS.items() if name in op.launchers), None)
        if file is None:
            raise AttributeError(name)
        launcher: Callable[..., None] = getattr(_module(f"{self._folder}.{file}"), name)
        if self._folder == "cuda" and OPS[file].checked:
            right = getattr(launchers("reference"), name)
            launcher = _module("cuda.first_use").checked(launcher, right, OPS[file].pools)
        setattr(self, name, launcher)
        return launcher


launchers = cache(Launchers)


def backend_of(x: Tensor) -> Launchers:
    kind = "cpu" if x.is_cpu else x.device.type  # A device's type takes 0.6 us to read.
    return launchers(BACKENDS.get(kind, "reference"))


def fuses(op: str, x: Tensor, *others: Tensor | None) -> bool:
    """Whether the device has that op's kernels for these tensors, which must then be alike."""
    dtype, device = x.dtype, x.device
    for other in others:
        if other is not None and (other.dtype != dtype or other.device != device):
            return False
    return _supported(op, x, dtype)


def conv_dtype(x: Tensor, *others: Tensor | None) -> torch.dtype | None:
    """What a fused convolution of these would multiply in, if the device has such a kernel.

    That is their own type or, under autocast, its type: the kernels round their operands to it.
    """
    kind = "cpu" if x.is_cpu else x.device.type
    if kind not in SUPPORT or not torch.is_autocast_enabled(kind):
        return x.dtype if fuses("conv", x, *others) else None
    for each in x, *others:
        if each is not None and (each.dtype not in SINGLE + HALVES or each.device != x.device):
            return None
    dtype = torch.get_autocast_dtype(kind)
    return dtype if _supported("conv", x, dtype) else None


def _supported(op: str, x: Tensor, dtype: torch.dtype) -> bool:
    backend = OPS[op].backends.get(SUPPORT.get("cpu" if x.is_cpu else x.device.type, ""))
    return backend is not None and backend.supports(dtype, x.device) and x.numel() > 0


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"segtool.ops.{name}")
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise SegtoolError(
            "segtool's CUDA kernels need Triton: run `pip install triton`, or use the CPU"
        ) from error
