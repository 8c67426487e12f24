"""BatchNorm, ReLU and pooling on channels_last tensors. Statistics are float32.

Each program of a reduction writes a row of partial sums, and torch adds the rows up.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from segtool.ops.arguments import Finish
from segtool.ops.cuda.launch import Launch, over_windows
from segtool.ops.cuda.max_pooling import best_of_four
from segtool.ops.cuda.switches import load_own_pairs, store_switches
from segtool.ops.cuda.windows import (
    load_big,
    load_small,
    program,
    site_in,
    store_big,
    store_small,
    tap,
    window_site,
    zeros,
)
from segtool.ops.geometry import halving

_REPEATS = 8  # Blocks per program in a reduction, which keeps the partial sums small.


def channel_moments(x: Tensor, mean: Tensor, variance: Tensor) -> None:
    # Measuring from a pixel in the middle keeps a large mean from cancelling the variance.
    origin = x[0, :, x.shape[2] // 2, x.shape[3] // 2].float().contiguous()
    first, second = _reduce(_moments, x, origin) / (x.numel() // x.shape[1])
    mean.copy_(origin + first)
    variance.copy_((second - first * first).clamp_(min=0))


def scale_and_finish(x: Tensor, finish: Finish) -> None:
    assert finish.skip is None and finish.gate is None  # Only a fused convolution has these.
    _launch(x)(
        _finish, x, finish.scale, finish.shift, finish.out, finish.switches, RELU=finish.relu
    )


def batch_norm_backward(
    x: Tensor,
    stats: Tensor,
    grad: Tensor,
    switches: Tensor | None,
    relu: bool,
    grad_x: Tensor,
    sums: Tensor,
) -> None:
    sums.copy_(_reduce(_gradient_sums, x, stats, grad, switches, RELU=relu))
    means = sums / (x.numel() // x.shape[1])
    _launch(x)(_input_gradient, x, stats, grad, switches, means, grad_x, RELU=relu)


def _launch(x: Tensor) -> Launch:
    return over_windows(halving(x.shape[2], x.shape[3]), x)


def _reduce(kernel: Any, x: Tensor, *arguments: Tensor | None, **constants: bool) -> Tensor:
    launch = _launch(x)
    rows = triton.cdiv(launch.line_blocks, _REPEATS)
    partial = x.new_empty(rows, 2, x.shape[1], dtype=torch.float32)
    launch(kernel, x, *arguments, partial, repeats=_REPEATS, REPEATS=_REPEATS, **constants)
    return partial.sum(0, dtype=torch.float64)


@triton.jit
def _per_channel(
    table: tl.tensor, row: tl.constexpr, window: tl.tuple, P: tl.constexpr
) -> tl.tensor:
    return tl.load(table + row * P.channels + window[3], window[3] < P.channels, other=0)


@triton.jit
def _repeat_site(
    repeat: tl.tensor, size: tl.tuple, P: tl.constexpr, REPEATS: tl.constexpr
) -> tl.tuple:
    lines, elements = program(size[4], P)
    return site_in((lines * REPEATS + repeat, elements), size[0], size[3], size[4], P)


@triton.jit
def _store_sums(
    partial: tl.tensor, first: tl.tensor, second: tl.tensor, size: tl.tuple, P: tl.constexpr
) -> None:
    row, elements = program(size[4], P)
    channel = elements * P.elements + tl.arange(0, P.elements)
    at = partial + row.to(tl.int64) * (2 * P.channels) + channel
    tl.store(at, tl.sum(first, 0), channel < P.channels)
    tl.store(at + P.channels, tl.sum(second, 0), channel < P.channels)


@triton.jit
def _moments(
    x: tl.tensor,
    origin: tl.tensor,
    partial: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    REPEATS: tl.constexpr,
) -> None:
    total, squares = zeros(x, P), zeros(x, P)
    for repeat in range(REPEATS):
        window = _repeat_site(repeat, size, P, REPEATS)
        centre = _per_channel(origin, 0, window, P)
        for position in tl.static_range(4):
            pixel = tap(window, position, size, P)
            distance = tl.where(pixel[4], load_big(x, pixel, size, P) - centre, 0)
            total, squares = total + distance, squares + distance * distance
    _store_sums(partial, total, squares, size, P)


@triton.jit
def _finish(
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    switches: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    window = window_site(size, P)
    four = ()  # type: tl.tuple
    for position in tl.static_range(4):
        pixel = tap(window, position, size, P)
        value = load_big(x, pixel, size, P)
        if scale is not None:
            value = value * _per_channel(scale, 0, window, P) + _per_channel(shift, 0, window, P)
        if RELU:
            value = tl.where(value < 0, 0, value)
        if switches is None:
            store_big(out, pixel, value, size, P, False)
        four = four + (value,)  # noqa: RUF005  (Triton has no starred expressions.)
    if switches is not None:
        best, chosen = best_of_four(four, window, size, P)
        store_small(out, window, best, size, P, False)
        store_switches(switches, window, chosen, size, P)


@triton.jit
def _gated(
    tensors: tl.tuple,
    switches: tl.tensor,
    window: tl.tuple,
    position: tl.constexpr,
    size: tl.tuple,
    P: tl.constexpr,
    RELU: tl.constexpr,
) -> tl.tuple:
    """The gradient that reaches BatchNorm's output at one pixel, and its normalised input."""
    x, stats, grad = tensors
    pixel = tap(window, position, size, P)
    value = load_big(x, pixel, size, P)
    if switches is None:
        gated = load_big(grad, pixel, size, P)
    else:
        named = load_own_pairs(switches, window, size, P) == position
        gated = tl.where(named, load_small(grad, window, size, P), 0)
    if RELU:
        out = value * _per_channel(stats, 0, window, P) + _per_channel(stats, 1, window, P)
        gated = tl.where(out <= 0, 0, gated)
    return gated, (value - _per_channel(stats, 2, window, P)) * _per_channel(stats, 3, window, P)


@triton.jit
def _gradient_sums(
    x: tl.tensor,
    stats: tl.tensor,
    grad: tl.tensor,
    switches: tl.tensor,
    partial: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    REPEATS: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    total, products = zeros(x, P), zeros(x, P)
    for repeat in range(REPEATS):
        window = _repeat_site(repeat, size, P, REPEATS)
        for position in tl.static_range(4):
            gated, normal = _gated((x, stats, grad), switches, window, position, size, P, RELU)
            total, products = total + gated, products + gated * normal
    _store_sums(partial, total, products, size, P)


@triton.jit
def _input_gradient(
    x: tl.tensor,
    stats: tl.tensor,
    grad: tl.tensor,
    switches: tl.tensor,
    means: tl.tensor,
    grad_x: tl.tensor,
    size: tl.tuple,
    P: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    window = window_site(size, P)
    level, slope = _per_channel(means, 0, window, P), _per_channel(means, 1, window, P)
    for position in tl.static_range(4):
        gated, normal = _gated((x, stats, grad), switches, window, position, size, P, RELU)
        result = _per_channel(stats, 0, window, P) * (gated - level - normal * slope)
        store_big(grad_x, tap(window, position, size, P), result, size, P, False)
