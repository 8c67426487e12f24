"""SegNet-style encoder-decoders on fast pooling kernels.

The names below load on first use, so that the command line starts without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segtool import nn, ops
    from segtool.acceleration.accelerated import accelerate
    from segtool.api import predict, train
    from segtool.bench.layers import profile_layers
    from segtool.model.network import build_model
    from segtool.storage.model_file import load, save

__all__ = [
    "accelerate",
    "build_model",
    "load",
    "nn",
    "ops",
    "predict",
    "profile_layers",
    "save",
    "train",
]

_HOMES = {
    "accelerate": "acceleration.accelerated",
    "build_model": "model.network",
    "load": "storage.model_file",
    "save": "storage.model_file",
    "predict": "api",
    "train": "api",
    "profile_layers": "bench.layers",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"segtool.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"segtool.{name}")
    raise AttributeError(f"module 'segtool' has no attribute {name!r}")
