"""Which numbers a network computes with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, get_args

import torch

from segtool.errors import UsageError
from segtool.ops.cpu.native import instruction_set
from segtool.ops.narrowing import integer_products

Precision = Literal["auto", "float32"]

_BACKENDS: Any = torch.backends
_PRODUCTS = (
    _BACKENDS.cudnn.conv,
    _BACKENDS.cuda.matmul,
    _BACKENDS.mkldnn.conv,
    _BACKENDS.mkldnn.matmul,
)


def inner_type(device: torch.device, precision: str, training: bool) -> torch.dtype:
    """Of what a network's layers multiply. On a GPU, training needs bfloat16's range, and where a
    card only emulates that, float32 is faster."""
    if precision not in get_args(Precision):
        raise UsageError(f"the precision must be 'auto' or 'float32', not {precision!r}")
    if precision == "float32" or device.type not in ("cpu", "cuda"):
        return torch.float32
    if device.type == "cpu":  # NEON multiplies no more integers at once than floats.
        return torch.float32 if instruction_set() == "baseline" else torch.int16
    if not training:
        return torch.float16
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32


def computing_in(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """Goes around a forward pass. The network keeps its picture and its sums in float32."""
    if dtype == torch.int16:
        return integer_products()
    if dtype != torch.float32:
        return torch.autocast(device.type, dtype, cache_enabled=False)
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


@contextmanager
def exact_float32() -> Iterator[None]:
    """Torch may round the inputs of a float32 convolution or matrix product to TF32's 10 bits. That
    is coarser than a 12-bit camera, and moves switches."""
    before = [product.fp32_precision for product in _PRODUCTS]
    try:
        for product in _PRODUCTS:
            product.fp32_precision = "ieee"
        yield
    finally:
        for product, setting in zip(_PRODUCTS, before, strict=True):
            product.fp32_precision = setting
