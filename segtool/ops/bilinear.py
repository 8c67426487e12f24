"""Bilinear enlarging by a whole factor, joined to what a decoder does next."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from segtool.ops.arguments import Finish
from segtool.ops.batch_norm import batch_norm2d, is_fixed, scale_and_shift
from segtool.ops.derived import derived
from segtool.ops.geometry import as_channels_last, new_image
from segtool.ops.records import HALVES, OPS, SINGLE, Backend, Op, Sample, backend_of, fuses
from segtool.ops.registry import define, define_differentiable, refuse_tangents


def upsample_bilinear2d(
    x: Tensor,
    by: int,
    size: Sequence[int] | None = None,
    *,
    skip: Tensor | None = None,
    norm: torch.nn.BatchNorm2d | None = None,
    relu: bool = False,
) -> Tensor:
    """Enlarge and cut to `size`, then add `skip`, then `norm`, then ReLU, each if asked."""
    op = "upsample_bilinear2d"
    if x.dim() != 4 or by < 1:
        raise ValueError(f"{op}: needs (N, C, H, W) and a factor from 1, got {x.shape} and {by}")
    whole = [by * x.shape[2], by * x.shape[3]]
    size = whole if size is None else list(size)
    if not (0 < size[0] <= whole[0] and 0 < size[1] <= whole[1]):
        raise ValueError(f"{op}: size must be from 1x1 to {tuple(whole)}, got {tuple(size)}")
    if skip is not None and skip.shape != (shape := (*x.shape[:2], *size)):
        raise ValueError(f"{op}: skip must have the output's shape {shape}, got {skip.shape}")
    if not fuses("bilinear", x, skip):
        x = F.interpolate(x, scale_factor=by, mode="bilinear")[..., : size[0], : size[1]]
    elif torch.is_grad_enabled() or not (norm is None or is_fixed(norm, x.shape[1], x)):
        x = _enlarge(x, by, size)
    else:
        refuse_tangents(op, x, skip)
        scale, shift = (None, None) if norm is None else derived(scale_and_shift, norm)
        return _enlarge_and_finish(x, by, size, skip, scale, shift, relu)
    x = x if skip is None else x + skip
    if norm is not None:
        return batch_norm2d(x, norm, relu)
    return x.relu() if relu else x


def _allocate(x: Tensor, by: int, size: list[int], *_: Any) -> Tensor:
    return new_image(x, x.shape[1], size[0], size[1], 1)


def _run(
    x: Tensor,
    by: int,
    size: list[int],
    skip: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    out, skip = _allocate(x, by, size), None if skip is None else as_channels_last(skip)
    backend_of(x).bilinear(as_channels_last(x), by, Finish(out, skip, scale, shift, relu))
    return out


def _run_backward(grad: Tensor, by: int, size: list[int]) -> Tensor:
    out = _allocate(grad, by, size)
    backend_of(grad).bilinear_backward(as_channels_last(grad), by, out)
    return out


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.adjoint = inputs[1], list(inputs[0].shape[2:])


_enlarge: Any = define_differentiable(
    "_bilinear(Tensor x, int by, SymInt[] size) -> Tensor",
    _run,
    _allocate,
    _remember,
    lambda ctx, grad: (_shrink(grad, *ctx.adjoint), None, None),
)
_shrink: Any = define_differentiable(
    "_bilinear_backward(Tensor x, int by, SymInt[] size) -> Tensor",
    _run_backward,
    _allocate,
    _remember,
    lambda ctx, grad: (_enlarge(grad, *ctx.adjoint), None, None),
)
_enlarge_and_finish = define(
    "_bilinear_finish(Tensor x, int by, SymInt[] size, Tensor? skip, Tensor? scale, "
    "Tensor? shift, bool relu) -> Tensor",
    _run,
    _allocate,
)


def _samples(x: Tensor) -> Iterator[Sample]:
    stock = partial(F.interpolate, scale_factor=2, mode="bilinear")
    yield Sample("bilinear x2", x, partial(upsample_bilinear2d, by=2), stock)


OPS["bilinear"] = Op(
    ("bilinear", "bilinear_backward"),
    _samples,
    {"cpu": Backend(SINGLE), "cuda": Backend(SINGLE + HALVES)},
)
